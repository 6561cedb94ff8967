"""Transforms that vary the model and leave the rows alone."""
