"""Blending a survey's regression with its panels': the priors, and the safe interval."""
