"""Several ways of training one model, on one contract: the figures and verdicts of `invariance compare`."""
