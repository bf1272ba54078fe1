"""Reading tables and fits: their axes, slices, and as much of them as can be seen."""
