"""Every write to the store, by subject. Each function takes a `Tx`, which `Store.write` supplies."""
