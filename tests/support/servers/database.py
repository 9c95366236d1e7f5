"""What the database servers share."""

from contextlib import contextmanager
from uuid import uuid4

import sqlalchemy as sa

from tests.support.servers.base import Server


class DatabaseServer(Server):
    admin_database: str

    def url_of(self, database):
        raise NotImplementedError

    def new_database(self):
        """Create an empty database and return its SQLAlchemy URL."""
        name = f"test_{uuid4().hex[:12]}"
        with self._admin() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return self.url_of(name)

    @contextmanager
    def read_only(self, url):
        """A failover: connections are cut, and those made meanwhile stay read-only even afterwards."""
        database = sa.make_url(url).database
        with self._admin() as connection:
            connection.exec_driver_sql(self._read_only_by_default(database, "ON"))
        try:
            self.cut_connections()
            yield
        finally:
            with self._admin() as connection:
                connection.exec_driver_sql(self._read_only_by_default(database, "OFF"))

    def _read_only_by_default(self, database, switch):
        """The statement that decides whether new sessions can write."""
        raise NotImplementedError

    @contextmanager
    def _admin(self):
        engine = sa.create_engine(
            self.url_of(self.admin_database),
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            connect_args={"connect_timeout": 10},
        )
        with engine.connect() as connection:
            yield connection

    def _is_ready(self):
        try:
            with self._admin():
                return True
        except sa.exc.OperationalError:
            return False
