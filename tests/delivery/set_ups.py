"""Brokers and the ways in which teams set them up, each with a beat that the test steps by hand."""

from collections import Counter

import trustme
from celery.security.serialization import register_auth
from kombu import Exchange, Queue, serialization
from kombu.exceptions import ChannelError

from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues
from celery_tempus.scheduler.resend import Resender
from tests.scheduler.replicas.redis_kinds import MASTER, Sentinel
from tests.scheduler.stepping import SteppedBeat
from tests.support.cluster import NO_CLEANUP_JOB, Cluster
from tests.support.servers import sqs
from tests.support.waiting import wait_for

TASKS = """
    if app.conf.security_key:
        app.setup_security()

    @app.task(name="work")
    def work(*args):
        note("start", args=args)
"""
ARGUMENT = "İzmir " * 20
PREFIX = {"broker_transport_options": {"global_keyprefix": "{shop}:"}}
SQS = {"broker_transport_options": {"region": sqs.REGION, "wait_time_seconds": 1, "polling_interval": 0.1}}


class Fleet:
    def __init__(self, cluster, conf):
        self.cluster = cluster
        cluster.write_app(TASKS, **conf)
        cluster.write_app(TASKS, name="stock", tempus=False, **conf)
        self.beat = SteppedBeat(cluster, {}, NO_CLEANUP_JOB | conf)
        self.context = Context.of(self.beat.app)
        self._resender = Resender(self.context)
        self.beat.work()

    def close(self):
        self._resender.close()
        self.beat.stop()

    def track(self, *names):
        self.beat.store.autocommit(queues.note_consumers, names)

    def submit(self, count=1, **options):
        signature = self.cluster.app.signature("work", [ARGUMENT], **options)
        return [self.cluster.tempus.submit(signature).id for _ in range(count)]

    def send(self, count=1, **options):
        ids = self.submit(count, **options)
        self.step_until(lambda: "pending" not in self.states(ids), "beat to send them")
        return ids

    def step_until(self, condition, what):
        def is_met():
            self.beat.replica.step()
            return condition()

        wait_for(is_met, what, timeout=60)

    def pass_time(self, passes=1, seconds=6):
        for _ in range(passes):
            self.cluster.move_clock(seconds)
            self.beat.store.clock.expire()
            self._resender.step()
            self.beat.work()

    def pass_time_until(self, condition, what):
        wait_for(lambda: condition() or self.pass_time(), what, timeout=60)

    def worker(self, *args, app="shop"):
        return self.cluster.worker(*args, app=app, pool="threads")

    def states(self, ids):
        return {self.cluster.tempus.runs.get(run_id).state for run_id in ids}

    def starts(self):
        entries = self.cluster.ledger("start")
        assert all(entry["args"] == [ARGUMENT] for entry in entries)
        return Counter(entry["task_id"] for entry in entries)

    def depth(self, queue="celery"):
        with self.cluster.app.connection_for_read() as connection:
            channel = connection.default_channel
            if connection.transport.driver_type != "amqp":
                return channel._size(queue)
            try:
                return channel.queue_declare(queue, passive=True).message_count
            except ChannelError:
                return 0

    def lose_messages(self, queue="celery"):
        with self.cluster.app.connection_for_read() as connection:
            connection.default_channel.queue_purge(queue)
        wait_for(lambda: self.depth(queue) == 0, "the queue to be empty")


class SetUps:
    """Each public method gives a `Fleet`."""

    def __init__(self, request):
        self._get = request.getfixturevalue
        self._cleanup = self._get("cleanup")

    def redis(self, **conf):
        return self._fleet(self._get("make_cluster")("redis"), conf)

    def redis_with_a_key_prefix(self):
        return self.redis(**PREFIX)

    def redis_behind_sentinel(self):
        sentinel = self._cleanup.enter_context(Sentinel())
        sentinel.point_at(self._get("redis_server"))
        conf = {"broker_transport_options": {"master_name": MASTER}}
        return self._fleet(self._cluster(sentinel.url, sentinel), conf)

    def redis_with_priorities(self):
        options = {"queue_order_strategy": "priority", "priority_steps": [*range(10)], "sep": ":"}
        return self.redis(broker_transport_options=options, task_routes={"work": {"priority": 7}})

    def redis_without_remote_control(self):
        return self.redis(worker_enable_remote_control=False)

    def redis_with_signing(self):
        return self.redis(**self._signing())

    def redis_with_compression(self):
        return self.redis(task_compression="gzip")

    def rabbitmq(self, private=False, **conf):
        return self._fleet(self._get("make_cluster")("rabbitmq", private=private), conf)

    def rabbitmq_with_quorum_queues(self):
        return self.rabbitmq(task_default_queue_type="quorum")

    def rabbitmq_with_a_topic_exchange(self):
        tasks = Exchange("tasks", "topic")
        return self.rabbitmq(
            task_queues=[Queue("celery", tasks, "shop.#"), Queue("feeds", tasks, "feed.*")],
            task_default_exchange="tasks",
            task_default_exchange_type="topic",
            task_default_routing_key="shop.default",
            task_routes={"work": {"queue": "celery", "routing_key": "shop.work"}},
        )

    def rabbitmq_with_signing_and_compression(self):
        return self.rabbitmq(task_compression="bzip2", **self._signing())

    def sqs(self, **conf):
        """The cluster's `broker_server` is a proxy in front of it."""
        for name, value in sqs.ENVIRONMENT.items():
            self._get("monkeypatch").setenv(name, value)
        self._get("monkeypatch").delenv("AWS_PROFILE", raising=False)
        proxy = self._cleanup.enter_context(sqs.SqsProxy(self._cleanup.enter_context(sqs.Sqs())))
        return self._fleet(self._cluster(proxy.url, proxy), SQS | conf)

    def sqs_with_signing_and_compression(self):
        return self.sqs(task_compression="gzip", **self._signing())

    def _cluster(self, url, server):
        folder = self._get("tmp_path") / "cluster"
        cluster = Cluster(folder, url, f"sqlite:///{folder / 'store.sqlite3'}", server)
        self._get("show_logs")(cluster.processes)
        return self._cleanup.enter_context(cluster)

    def _fleet(self, cluster, conf):
        fleet = Fleet(cluster, conf)
        self._cleanup.callback(fleet.close)
        return fleet

    def _signing(self):
        folder = self._get("tmp_path")
        signer = trustme.CA(key_type=trustme.KeyType.RSA)
        key, certificate = folder / "signer.key", folder / "signer.pem"
        signer.private_key_pem.write_to_path(key)
        signer.cert_pem.write_to_path(certificate)
        # `setup_security` would also change the default serializer of all later tests.
        register_auth(key.read_text(), None, certificate.read_text(), str(certificate))
        self._cleanup.callback(serialization.unregister, "auth")
        return {
            "security_key": str(key),
            "security_certificate": str(certificate),
            "security_cert_store": str(certificate),
            "task_serializer": "auth",
            "event_serializer": "auth",
            "accept_content": ["auth"],
        }
