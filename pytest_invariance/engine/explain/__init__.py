"""From a failed result to the rows, slices and examples behind it."""
