"""Terms with many levels, which are eliminated and never made dense."""
