import os
from contextlib import suppress

import sqlalchemy as sa

from tests.support.ports import HOST
from tests.support.servers.base import find_binary
from tests.support.servers.database import DatabaseServer


class MariaDB(DatabaseServer):
    admin_database = "mysql"

    def url_of(self, database):
        return f"mysql+pymysql://root@{HOST}:{self.port}/{database}"

    def drop_database(self, url):
        name = sa.make_url(url).database
        self._cut(name)  # A transaction left open would block the drop.
        with self._admin() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name}")

    def cut_connections(self):
        self._cut()

    def _cut(self, database=None):
        with self._admin() as connection:
            clients = connection.exec_driver_sql(
                "SELECT id, db FROM information_schema.processlist"
                " WHERE user = 'root' AND id <> CONNECTION_ID()"
            )
            for client, its_database in clients.all():
                if database in (None, its_database):
                    with suppress(sa.exc.DBAPIError):  # It may have left by itself.
                        connection.exec_driver_sql(f"KILL CONNECTION {client}")

    def _read_only_by_default(self, database, switch):
        return f"SET GLOBAL tx_read_only = {switch}"

    def _options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",  # A starting server deletes the temporary tables it finds there.
            "--skip-name-resolve",
            "--innodb-log-file-size=32M",
            *(["--user=root"] if os.geteuid() == 0 else []),
            *([] if self.durable else ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]),
        ]

    def _prepare(self):
        self._binary = find_binary("mariadbd")
        options = [*self._options(), "--auth-root-authentication-method=normal", "--skip-test-db"]
        self._run("install", [find_binary("mariadb-install-db"), *options])

    def _command(self):
        return [
            self._binary,
            *self._options(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.folder / 'socket'}",
            "--max-connections=200",
        ]
