"""Turning users' containers into sources and axes."""
