"""What every front, the scheduler and the worker use to reach the store and the broker."""
