"""The Python client: `tempus.jobs`, `tempus.runs`, `tempus.dlq` and `tempus.submit`.

Each action on jobs, runs and dead letters is written here, once. `admin/` adds access rules around it.
"""
