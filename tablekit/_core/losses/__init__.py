"""What a fit minimises, and the loop that reweights it."""
