"""How the bilinear model is fitted."""
