"""`tempus.jobs`, `tempus.runs`, `tempus.dlq` and `tempus.submit`."""
