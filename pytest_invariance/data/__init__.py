"""A contract's data: reading it, its input types, and batches of its rows."""
