"""Each case is a function that takes a `Bench` and records figures in it."""
