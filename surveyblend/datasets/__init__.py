"""Small public data sets that ship with the package, and samples simulated from them."""

from .loaders import load_cholesterol, load_nhanes, load_schools
from .simulated import simulate_nhanes_samples

__all__ = ["load_cholesterol", "load_nhanes", "load_schools", "simulate_nhanes_samples"]
