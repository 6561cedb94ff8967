"""Transforms of arrays and series. Those of audio build on them."""
