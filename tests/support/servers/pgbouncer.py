import os

import sqlalchemy as sa

from tests.support.ports import HOST
from tests.support.servers.base import find_binary
from tests.support.servers.database import DatabaseServer


class PgBouncer(DatabaseServer):
    """Transaction pooling in front of a `Postgres`, with so few connections that clients must share them."""

    admin_database = "postgres"

    def __init__(self, postgres, pool_size=2):
        super().__init__()
        self._postgres = postgres
        self._pool_size = pool_size

    def url_of(self, database):
        url = sa.make_url(self._postgres.url_of(database))
        return url.set(port=self.port).render_as_string()

    def _prepare(self):
        (self.folder / "pgbouncer.ini").write_text(
            "[databases]\n"
            f"* = host={HOST} port={self._postgres.port} user=postgres\n"
            "[pgbouncer]\n"
            f"listen_addr = {HOST}\n"
            f"listen_port = {self.port}\n"
            "unix_socket_dir =\n"
            "auth_type = any\n"
            "pool_mode = transaction\n"
            f"default_pool_size = {self._pool_size}\n"
            "server_round_robin = 1\n"  # So that a client which counts on its session fails at once.
        )

    def _command(self):
        account = ["--user=nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        return [find_binary("pgbouncer"), *account, "pgbouncer.ini"]
