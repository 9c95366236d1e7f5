"""Everything that talks to the broker or the result backend."""
