"""The fits that the smoothers and `gam` return."""
