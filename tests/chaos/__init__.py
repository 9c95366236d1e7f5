"""A seeded storm of faults on real processes, and a checker for what it leaves behind."""
