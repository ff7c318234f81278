"""Estimators of population means, shares, totals and quantiles."""
