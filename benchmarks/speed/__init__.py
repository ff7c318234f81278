"""Times against other tools. Each module here that defines `CASES` is one group of benchmarks."""

from .cases import Memory, Speed
from .peers import Local, Python, R

__all__ = ["Local", "Memory", "Python", "R", "Speed"]
