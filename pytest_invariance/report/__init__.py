"""Renderers. They read results and compute no statistics, so any report can be made from the JSON alone."""
