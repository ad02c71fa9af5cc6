"""What R reports of a maximum likelihood fit: standard errors, tests, profiles and residuals."""
