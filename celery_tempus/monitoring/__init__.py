"""Alerts, metrics and probes."""
