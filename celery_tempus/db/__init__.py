"""Connections, transactions, tables, dialects and revisions. It has no rules about jobs or runs.

Start at store.py: `Store` runs a function of engine/ or queries/ and hands it a `Tx` (transaction.py).
"""
