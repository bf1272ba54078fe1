"""Models of several terms: their specification, and the reading of their data."""
