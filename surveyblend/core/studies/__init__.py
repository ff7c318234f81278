"""The arithmetic of simulation studies and plans."""
