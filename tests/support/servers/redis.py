import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.ports import HOST
from tests.support.servers.base import Server, find_binary


class Redis(Server):
    _lent = False

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def new_broker(self):
        """This server's URL, then that of one more server each time: pub/sub is not per database."""
        if self._lent:
            return self._resources.enter_context(Redis(self.durable)).url
        self._lent = True
        return self.url

    def client(self):
        return redis.Redis(HOST, self.port, socket_timeout=10, retry=Retry(NoBackoff(), 0))

    def flush(self):
        with self.client() as client:
            client.flushall()

    def cut_connections(self):
        with self.client() as client:
            for kind in ("normal", "pubsub"):
                client.client_kill_filter(_type=kind, skipme=True)

    def _command(self):
        return [
            find_binary("redis-server"),
            *("--bind", HOST, "--port", self.port),
            *("--save", "", "--appendonly", "yes"),  # So that a restart keeps the data.
            *("--appendfsync", "everysec" if self.durable else "no"),
        ]

    def _is_ready(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False
