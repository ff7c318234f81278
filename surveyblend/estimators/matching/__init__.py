"""Statistical matching."""
