"""Jobs and dead letters as files."""
