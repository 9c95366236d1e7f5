"""Jobs: saving their definitions, pausing them, and planning their instants."""
