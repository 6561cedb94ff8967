"""Tools for training runs: recording a checkpoint's lineage, and comparing ways of training."""
