"""Putting arrays on Matplotlib's axes."""
