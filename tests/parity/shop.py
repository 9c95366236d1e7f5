"""The app that runs under stock beat and under ours. Each case notes what its task received.

Every entry but the clock has missed one run, or is due by a rule of its own, so each count is exact.
"""

APP = """
    from datetime import datetime, timedelta, timezone
    from decimal import Decimal
    from fractions import Fraction
    from functools import partial
    from zoneinfo import ZoneInfo
    from celery import Task
    from celery.app.task import Context
    from celery.beat import BeatLazyFunc
    from celery.schedules import BaseSchedule, crontab, schedstate, schedule
    from kombu import Exchange, Queue

    if os.environ.get("WITH_TEMPUS"):
        from celery_tempus import Tempus, TempusTask as Called
        Tempus(app)
    else:
        Called = Task

    NOW = datetime.now(timezone.utc)
    LATER = datetime(2099, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    EARLIER = datetime(2001, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    ODD = {7: (1, 2), "third": Fraction(1, 3), "set": {1}}
    FAR_MONTH = (NOW.month + 5) % 12 + 1

    def by_argument(name, args, kwargs, options, task=None, **_):
        return {"queue": "reports"} if kwargs and kwargs.get("region") == "eu" else None

    class ToReports:
        def route(self, options, *_, **__):
            return app.amqp.router.route({**options, "queue": "reports"}, "any")

    app.conf.update(
        accept_content=["json", "pickle"],
        beat_max_loop_interval=0.1,
        task_queues=[Queue("celery"), Queue("reports", Exchange("reports"), routing_key="reports")],
        task_routes=[by_argument, {"shop.routed": {"queue": "reports"}}],
        timezone="Europe/Istanbul",
    )

    def received(task, case, args, kwargs):
        request = {name: getattr(task.request, name) for name in vars(Context) if name[0] != "_"}
        request = {**request, **vars(task.request)}
        request = {name: value for name, value in request.items() if not callable(value) and name[0] != "_"}
        for name in ("args", "kwargs"):
            request[name] = repr(request[name])
        note("received", case=f"{case}#{task.request.retries}", call=repr((args, kwargs)), request=request)

    def body(self, case, *args, **kwargs):
        received(self, case, args, kwargs)
        if "retried" in case and not self.request.retries:
            raise self.retry(countdown=0.1)

    class Signing(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(args, {**(kwargs or {}), "signed": True}, **options)

    class ForEachTenant(Task):
        def apply_async(self, args=None, kwargs=None, task_id=None, **options):
            for tenant in "abc":
                super().apply_async([f"{args[0]} {tenant}"], kwargs, **options)

    class Declining(Task):
        def apply_async(self, *args, **options):
            return None

    class Shadowed(Task):
        def shadow_name(self, args, kwargs, options):
            return f"shadow of {args[0]}"

    work = app.task(name="shop.work", bind=True)(body)
    called = app.task(name="shop.called", bind=True, base=Called)(body)
    called_with_pickle = app.task(name="shop.called2", bind=True, base=Called, serializer="pickle")(body)
    app.task(name="shop.routed", bind=True, priority=3, time_limit=50, ignore_result=True, expires=900)(body)
    app.task(name="shop.pickled", bind=True, serializer="pickle")(body)
    for base in (Signing, ForEachTenant, Declining, Shadowed):
        app.task(name=f"shop.{base.__name__}", bind=True, base=base)(body)

    @app.task(priority=9)  # the last on Redis, so that ticks starve no case
    def clock():
        note("tick")

    def every_option(prefix):
        return {
            "plain": {},
            "queue": {"queue": "reports", "priority": 6},
            "exchange": {"exchange": "reports", "routing_key": "reports"},
            "router": {"router": ToReports()},
            "countdown": {"countdown": 0.3},
            "eta": {"eta": EARLIER},
            "expires": {"expires": 600},
            "expires at": {"expires": LATER},
            "limits": {"time_limit": 50, "soft_time_limit": 40},
            "headers": {"headers": {"tenant": "acme"}, "shadow": "alias"},
            "compression": {"compression": "gzip"},
            "serializer": {"serializer": "pickle"},
            "ignore_result": {"ignore_result": True},
            "link": {"link": work.si(f"{prefix} callback"), "link_error": work.si("never")},
            "task_id": {"task_id": f"{prefix}-chosen"},
            "lineage": {"root_id": "root", "parent_id": "parent", "group_id": "group", "group_index": 2},
            "publishing": {"retry": True, "retry_policy": {"max_retries": 1}, "delivery_mode": 1},
            "texts": {"argsrepr": "hidden", "kwargsrepr": "too", "add_to_parent": False},
            "stamps": {"stamped_headers": ["batch"], "batch": "7"},
            "reply_to": {"reply_to": "replies", "app_id": "shop"},
            "retried": {},
        }

    @app.task
    def make_calls(case):
        for name, options in every_option("call").items():
            called.apply_async((f"call {name}", 1), **options)
        called.apply_async(["call list", (1, 2)])
        called.apply_async(("call pickle", ODD), {"odd": ODD}, serializer="pickle", countdown=0.1)
        called_with_pickle.delay("call pickle retried", ODD)

    class MonthEnd(BaseSchedule):
        def is_due(self, last_run_at):
            return schedstate(True, 86_400)

        def now(self):  # so it is never the first to be sent, after which stock beat asks every entry anew
            return super().now() + timedelta(seconds=0.5)

    class Never(BaseSchedule):
        def is_due(self, last_run_at):
            return schedstate(False, 86_400)

    class OnlyOnce(crontab):
        def is_due(self, last_run_at):
            return schedstate(last_run_at < NOW - timedelta(days=1), 3600)

    def entry(case, *args, task="shop.work", every=3600, ago=4000, kwargs=None, **options):
        fields = {"args": (case, *args), "kwargs": kwargs or {}, "options": options}
        return case, {"task": task, "schedule": every, "last_run_at": NOW - timedelta(seconds=ago), **fields}

    in_tokyo = crontab(0, 0, day_of_month=1, month_of_year=FAR_MONTH)
    in_tokyo.tz = ZoneInfo("Asia/Tokyo")
    YEAR = 366 * 86_400
    app.conf.beat_schedule = dict([
        *(entry(f"entry {name}", 1, **options) for name, options in every_option("entry").items()),
        entry("expire_seconds", expire_seconds=600),
        entry("types", "\\u017e", (1, 2), {3: 4}, kwargs={"price": Decimal("1.5"), "at": LATER, "no": None}),
        entry("pickled", ODD, task="shop.pickled"),
        entry("lazy", BeatLazyFunc(str.upper, "a"), kwargs={"b": BeatLazyFunc(len, "four")}),
        entry("routed", task="shop.routed"),
        entry("routed by argument", kwargs={"region": "eu"}),
        entry("signed", task="shop.Signing"),
        entry("tenant", task="shop.ForEachTenant"),
        entry("declined", task="shop.Declining"),
        entry("shadowed", task="shop.Shadowed"),
        entry("not yet", ago=10),
        entry("month end", every=MonthEnd()),
        entry("never", every=Never()),
        entry("subclass", every=OnlyOnce(), ago=YEAR),
        entry("crontab", every=crontab(0, 0, day_of_month=1, month_of_year=FAR_MONTH), ago=YEAR),
        entry("own zone", every=in_tokyo, ago=YEAR),
        entry("nowfun", every=schedule(3600, nowfun=partial(datetime.now, timezone.utc))),
        entry("relative", every=schedule(timedelta(days=30), relative=True), ago=YEAR),
        entry("calls", task="shop.make_calls"),
        ("clock", {"task": "shop.clock", "schedule": 0.25}),
    ])
"""
