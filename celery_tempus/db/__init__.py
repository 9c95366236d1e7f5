"""Connections, transactions, tables, dialects and revisions. It knows nothing of jobs or runs."""
