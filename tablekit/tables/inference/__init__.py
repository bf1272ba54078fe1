"""Random effects, standard errors and likelihoods for the fits of tables."""
