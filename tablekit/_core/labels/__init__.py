"""Axes, their labels, and the libraries that labels come from."""
