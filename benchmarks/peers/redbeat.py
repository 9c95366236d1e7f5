from celery.schedules import schedule
from redbeat.schedulers import RedBeatSchedulerEntry, get_redis

CHUNK = 20_000
# Saving entries one by one would take minutes for a million, so Redis copies one that RedBeat saved.
COPY = """
local definition, meta = unpack(redis.call('HMGET', KEYS[1], 'definition', 'meta'))
local score = redis.call('ZSCORE', KEYS[2], KEYS[1])
for number = tonumber(ARGV[2]), tonumber(ARGV[3]) - 1 do
    local name = ARGV[1] .. number
    local key = string.gsub(KEYS[1], 'TEMPLATE', name)
    redis.call('HSET', key, 'definition', (string.gsub(definition, 'TEMPLATE', name)), 'meta', meta)
    redis.call('ZADD', KEYS[2], score, key)
end
"""


def configure(app, database_url):
    pass


def prepare(app):
    pass


def store(app, jobs):
    entry = RedBeatSchedulerEntry(
        "TEMPLATE", "noop", schedule(jobs.every, app=app), ["TEMPLATE"], last_run_at=jobs.last_run_at, app=app
    ).save()
    client, keys = get_redis(app), (entry.key, app.redbeat_conf.schedule_key)
    # RedBeat scores a new entry by its last run plus the time that now remains, which is too early.
    client.zadd(keys[1], {entry.key: jobs.due})
    for start in range(0, jobs.count, CHUNK):
        client.eval(COPY, 2, *keys, jobs.prefix, start, min(start + CHUNK, jobs.count))
    entry.delete()
