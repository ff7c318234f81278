"""Regressions on a probability sample, alone or blended with panels."""
