"""Moving in from other schedulers. Their stores are only ever read."""
