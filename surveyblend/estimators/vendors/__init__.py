"""Vendor averaging."""
