"""Hugging Face models, from the hub or a folder: one class for each task."""
