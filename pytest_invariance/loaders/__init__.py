"""From a contract's `data` and `model` to things that can be run."""
