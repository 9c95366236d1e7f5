import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

import sqlalchemy as sa

from tests.support.ports import HOST
from tests.support.servers.base import find_binary
from tests.support.servers.database import DatabaseServer


def _find_binaries():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=False)
        folders = [*answer.stdout.splitlines(), *folders]
    return find_binary("postgres", after=folders).resolve().parent


def _account():
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


class Postgres(DatabaseServer):
    admin_database = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.

    def url_of(self, database):
        return f"postgresql+psycopg://postgres@{HOST}:{self.port}/{database}"

    def drop_database(self, url):
        with self._admin() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {sa.make_url(url).database} WITH (FORCE)")

    def cut_connections(self):
        with self._admin() as connection:
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )

    def close(self):
        if self.alive:
            self.process.stop(sig=signal.SIGQUIT)  # Unlike SIGKILL, this frees its shared memory.
        super().close()

    def _read_only_by_default(self, database, switch):
        return f"ALTER DATABASE {database} SET default_transaction_read_only = {switch}"

    def _popen_options(self):
        account = _account()
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}

    def _prepare(self):
        self._binaries = _find_binaries()
        if account := _account():
            os.chown(self.folder, account.pw_uid, account.pw_gid)
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run("initdb", [self._binaries / "initdb", "--pgdata=data", *options])

    def _command(self):
        sync = "on" if self.durable else "off"
        return [
            self._binaries / "postgres",
            *("-D", "data"),
            f"--listen_addresses={HOST}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            "--dynamic_shared_memory_type=mmap",  # In the folder, so that a kill leaks nothing.
            "--max_connections=200",
            f"--fsync={sync}",
            f"--full_page_writes={sync}",
        ]
