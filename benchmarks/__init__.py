"""Real schedulers, measured from outside at the broker. Run `python -m benchmarks --help`."""
