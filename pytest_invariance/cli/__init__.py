"""The `invariance` command."""
