"""Proxy pattern-mixture models for means and coefficients."""
