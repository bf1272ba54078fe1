"""Median polish, of one table or of many."""
