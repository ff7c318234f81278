"""Simulation studies of the estimators, and planning of the next survey's budget."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
