"""Draws from the posterior or the prior, and their diagnostics."""
