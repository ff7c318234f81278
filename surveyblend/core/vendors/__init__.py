"""Averaging the regressions of several vendors."""
