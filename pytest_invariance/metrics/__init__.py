"""What a check measures. Every named `Metric` in this package is registered."""
