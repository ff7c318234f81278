"""Statistical matching: donors, the normal model and bounds."""
