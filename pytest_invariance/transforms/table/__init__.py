"""Transforms of a table's cells."""
