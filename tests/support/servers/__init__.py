"""Throwaway servers on free loopback ports."""

from tests.support.servers.base import MissingBinary
from tests.support.servers.mariadb import MariaDB
from tests.support.servers.pgbouncer import PgBouncer
from tests.support.servers.postgres import Postgres
from tests.support.servers.rabbitmq import RabbitMQ
from tests.support.servers.redis import Redis

__all__ = ["MariaDB", "MissingBinary", "PgBouncer", "Postgres", "RabbitMQ", "Redis"]
