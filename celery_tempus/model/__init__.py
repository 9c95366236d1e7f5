"""Values and rules, with no I/O. Start at job.py (what and when) and run.py (one execution of it)."""
