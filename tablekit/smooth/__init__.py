"""Penalised splines for tables and scattered points."""
