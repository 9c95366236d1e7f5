"""Reads for people: search, totals and health. Nothing here writes."""
