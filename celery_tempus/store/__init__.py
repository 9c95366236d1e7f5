"""All SQL. Each function takes a `Tx`; `Store.read` and `Store.write` supply one."""
