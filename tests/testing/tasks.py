def named_task(app, **options):
    """`app.task` that takes a lambda too, for a task that the apps of later tests do not get."""

    def register(function):
        if "name" in options:
            function.__name__ = options["name"]
        return app.task(shared=False, **options)(function)

    return register
