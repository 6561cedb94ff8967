"""Finds what a model leans on, by editing its inputs. `run.py` is the driver."""
