"""Weighted bivariate distributions."""
