"""Writes the SQL for each database, beside this file or into the folder given. Run by `make sql`."""

import re
import sys
from pathlib import Path

from celery_tempus.db.migrate import as_sql

HEADER = "-- Written by `make sql`; do not edit. Creates the store in a database that has none.\n\n"

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for backend in ("sqlite", "postgresql", "mysql", "mariadb"):
        # SQLAlchemy 2.0 adds this clause and 2.1 does not. The files must not depend on which is installed.
        sql = re.sub(r" RETURNING \S*version_num", "", as_sql(backend, "tempus_"))
        (folder / f"{backend}.sql").write_text(HEADER + sql, encoding="utf-8")
