"""A run's life, in order: new_runs, outbox, claims, finishing. Only `transitions` writes its state."""
