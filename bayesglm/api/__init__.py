"""What users call: `GLM`, and results that can plot, report and save themselves."""
