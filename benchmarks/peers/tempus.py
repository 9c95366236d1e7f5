from celery_tempus import Tempus

_clients = {}


def configure(app, database_url):
    app.conf.tempus_database_url = database_url
    _clients[app] = Tempus(app)


def prepare(app):
    _clients[app].store.migrate()


def store(app, jobs):
    fields = {"task": "noop", "schedule": {"every": jobs.every}, "starts_at": jobs.last_run_at}
    if jobs.every <= 1:
        fields["overlap"] = "allow"  # No worker finishes a run, so a tracked queue would skip the next.
    _clients[app].jobs.save_many({"name": name, "args": [name], **fields} for name in jobs.names)
