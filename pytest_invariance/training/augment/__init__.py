"""A contract's edits as training data."""
