"""What a check varies. Every named `Transform` in this package is registered."""
