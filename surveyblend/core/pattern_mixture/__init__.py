"""Proxy pattern-mixture models."""
