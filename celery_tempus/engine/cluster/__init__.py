"""The beats, workers and queues that share the store, and what people are told about them."""
