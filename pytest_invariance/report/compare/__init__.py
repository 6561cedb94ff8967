"""What `invariance compare` found, as text and as a page."""
