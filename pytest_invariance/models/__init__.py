"""Loads a contract's model, and runs it behind the `Predictor` protocol."""
