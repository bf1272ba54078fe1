"""The functions that fit smooth models, and the reading of their arguments."""
