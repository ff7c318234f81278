"""Population estimates: weights, imputation, and the one variance engine."""
