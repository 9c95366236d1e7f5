"""Alerts, metrics and probes.

alert_monitor.py (in the leading beat) and no_beat_monitor.py (in workers) find problems. alert_notifier.py
stores them as alerts and knows each channel. notification_sender.py delivers what is stored, with retries.
probe.py serves /live and /ready, and opens the port of metrics.py.
"""
