"""Loading a contract's model. Every named `ModelFormat` in this package is registered."""
