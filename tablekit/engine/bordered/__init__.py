"""Models of several terms: a structured core, and a dense border."""
