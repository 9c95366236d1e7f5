"""Whether a due run may start now, or must wait for another."""
