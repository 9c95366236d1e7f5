"""A run's life: making, publishing, claiming, finishing, recovering and pruning it."""
