"""Frames to arrays: stacking, designs, populations and the formula compiler."""
