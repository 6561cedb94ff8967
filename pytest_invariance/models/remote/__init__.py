"""A model of another revision, in a process of its own."""
