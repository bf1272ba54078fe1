"""How large each basis must be, and what the residuals say of that."""
