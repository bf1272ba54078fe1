"""What the residuals of a fit say of its bases and its noise."""
