"""Accuracy and coverage of each method, by simulation. Run ``python -m benchmarks.coverage.NAME``."""
