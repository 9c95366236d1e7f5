"""`tempus.aio`: the client for an event loop. It runs the same code as `tempus`, on threads."""
