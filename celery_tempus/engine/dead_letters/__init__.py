"""Runs that have used up their attempts: replaying, discarding, exporting and importing them."""
