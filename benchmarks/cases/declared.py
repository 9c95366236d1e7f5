"""From start to first firing, with many `beat_schedule` entries that are unchanged since the last start."""

import time
from functools import partial

from benchmarks.observer import Observer
from benchmarks.subjects import SUBJECTS, TICK, time_first_firing

APP = """
from celery.schedules import crontab

hour = (time.gmtime({now}).tm_hour + 12) % 24
app.conf.beat_schedule = {{
    f"job{{number}}": {{"task": "noop", "args": [f"job{{number}}"], "schedule": crontab(number % 60, hour)}}
    for number in range({count})
}}
app.conf.beat_schedule["tick"] = {{"task": "noop", "args": [{tick!r}], "schedule": 1}}
"""


def run(bench):
    source = APP.format(count=bench.size(10_000), tick=TICK, now=time.time())
    for name in bench.subjects("tempus-postgresql", "stock"):
        subject = SUBJECTS[name]
        with bench.cell(name) as record, bench.cluster(subject.database) as cluster:
            cluster.write_app(source, tempus=name != "stock")
            observer = Observer(cluster)
            for measure in ["first_start_s"] + ["first_firing_s"] * bench.repeats:
                beat, seconds = time_first_firing(observer, partial(subject.start, cluster))
                record(**{measure: seconds})
                beat.stop(timeout=120)
