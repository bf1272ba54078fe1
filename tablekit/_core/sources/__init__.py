"""Where data are held, and the blocks in which they are read."""
