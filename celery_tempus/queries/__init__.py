"""Reads for the console, the command line and metrics: search, charts and health. Nothing here writes."""
