"""What a PostgreSQL server uses: connections, CPU, log and disk."""

import psutil

CONNECTIONS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""
SIZES = """
SELECT sum(pg_table_size(relid)), sum(pg_indexes_size(relid)) FROM pg_stat_user_tables
"""


def connections(connection):
    return connection.exec_driver_sql(CONNECTIONS).scalar()


def sizes(connection):
    """The bytes of all tables, and those of all indexes."""
    return [int(size) for size in connection.exec_driver_sql(SIZES).one()]


def log_bytes(connection):
    return int(connection.exec_driver_sql("SELECT pg_current_wal_lsn() - '0/0'").scalar())


def cpu_seconds(server):
    """Of all its processes, those that have ended included."""
    main = psutil.Process(server.process.pid)
    while True:
        try:
            return sum(sum(process.cpu_times()[:4]) for process in (main, *main.children()))
        except psutil.NoSuchProcess:  # Its time has just moved to the main process.
            continue
