"""Labels, blocks of data, threads, checks and reweighting: what tables and smoothers share."""
