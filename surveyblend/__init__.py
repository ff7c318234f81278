"""Combine probability surveys with web panels, measure selection bias and fuse files."""

import lazy_loader

# The public names stand in __init__.pyi, and each is imported at first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
