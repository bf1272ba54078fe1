"""Errors that are autoregressive within series."""
