from datetime import timedelta
from zoneinfo import ZoneInfo

from celery_tempus import At, Cron, Every
from tests.scheduler.stepping import HOUR, history, move_to, move_to_start_of_hour, runs_of, save


def test_a_new_cron_job_waits_for_its_instant(cluster, start_beat):
    beat = start_beat()
    move_to_start_of_hour(cluster)
    instant = save(cluster, "hourly", "0 * * * *")
    beat.work_at(instant - timedelta(seconds=45))
    assert history(cluster, "hourly") == []
    beat.work_at(instant)
    beat.work_at(instant + HOUR / 2)
    assert history(cluster, "hourly") == [(instant, "sent")]


def test_jobs_fire_in_their_own_zones_whatever_the_host_and_the_database_use(make_cluster):
    cluster = make_cluster(database="postgresql")
    cluster.write_app(timezone="UTC")
    instant = cluster.tempus.store.now().replace(second=0, microsecond=0) + HOUR
    zones = ["America/Los_Angeles", "Asia/Kathmandu"]
    for zone in zones:
        local = instant.astimezone(ZoneInfo(zone))
        save(cluster, zone, Cron(f"{local.minute} {local.hour} * * *", timezone=zone))
    cluster.beat(env={"TZ": "Asia/Tokyo", "PGTZ": "Australia/Sydney"}).wait_for_log("Declared jobs")
    assert cluster.tempus.runs.list() == []
    move_to(cluster, instant)
    cluster.wait_for_runs(state="sent", count=2)
    assert [history(cluster, zone) for zone in zones] == [[(instant, "sent")]] * 2


def test_new_arguments_do_not_move_the_clock(cluster, start_beat):
    beat = start_beat()
    first = save(cluster, "job", Every(hours=1), args=["old"])
    beat.work_at(first)
    beat.work_at(first + HOUR * 0.75)
    save(cluster, "job", Every(hours=1), args=["new"])
    beat.work_at(first + HOUR)
    assert history(cluster, "job") == [(first, "sent"), (first + HOUR, "sent")]
    assert [message.decode()[0] for message in cluster.messages()] == [["old"], ["new"]]


def test_catch_up_decides_what_runs_after_downtime(cluster, start_beat):
    start_beat().stop()
    first = cluster.tempus.store.now().replace(microsecond=0) + HOUR
    schedule = Cron(f"{first.second} {first.minute} * * * *")
    move_to(cluster, first - HOUR / 2)
    for policy in ("latest", "all", "none"):
        assert save(cluster, policy, schedule, catch_up=policy, overlap="allow") == first
    move_to(cluster, first + 3.5 * HOUR)
    start_beat()
    assert history(cluster, "latest") == [(first, "missed"), (first + 3 * HOUR, "sent")]
    assert history(cluster, "all") == [(first + n * HOUR, "sent") for n in range(4)]
    assert history(cluster, "none") == [(first, "missed")]
    assert runs_of(cluster, "none")[0].missed_until == first + 3 * HOUR
    assert cluster.depth() == 5


def test_one_offs_run_once_and_leave_beat_at_rest(cluster, start_beat):
    beat = start_beat()
    save(cluster, "limited", Every(hours=1), max_runs=1)
    first = save(cluster, "periodic", Every(hours=1))
    for name in ("once", "once too"):
        save(cluster, name, At(first))
    for hours in range(3):
        beat.work_at(first + hours * HOUR)
    assert [len(history(cluster, name)) for name in ("limited", "once", "once too")] == [1, 1, 1]
    assert history(cluster, "periodic") == [(first + n * HOUR, "sent") for n in range(3)]
    assert beat.replica.step() == 0.5


def test_a_burst_that_outlasts_the_grace_is_not_downtime(cluster, start_beat):
    beat = start_beat(tempus_grace=60)
    instant = cluster.tempus.store.now() + HOUR
    job = {"task": "shop.work", "schedule": At(instant), "catch_up": "none"}
    cluster.tempus.jobs.save_many({**job, "name": f"job{number}"} for number in range(3000))
    move_to(cluster, instant)
    beat.store.clock.expire()
    while beat.replica.step() == 0:
        beat.store.shift_clock(timedelta(seconds=15))
        beat.store.now()  # or it may see two shifts at once, which would be a gap
    beat.work()
    runs = cluster.tempus.runs.list(limit=None)
    assert max(run.sent_at or instant for run in runs) - instant > timedelta(seconds=60)
    assert [run.state for run in runs] == ["sent"] * 3000
    assert cluster.depth() == 3000


def test_a_running_beat_goes_on_when_the_clock_is_set_back(cluster, start_beat):
    beat = start_beat()
    first = save(cluster, "job", Every(minutes=10))
    beat.work_at(first + 2 * HOUR)
    beat.work_at(first - HOUR / 12)
    beat.work()  # its first step only read the new time
    beat.work_at(first)
    assert history(cluster, "job") == [(first, "sent"), (first + 2 * HOUR, "sent")]
