"""How many bilinear components the data support."""
