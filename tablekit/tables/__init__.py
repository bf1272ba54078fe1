"""Decomposing tables: additive fits, median polish and the bilinear extension."""
