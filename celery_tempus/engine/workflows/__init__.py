"""Runs that follow other runs."""
