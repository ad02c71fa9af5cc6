"""The log posterior and its derivatives, in coordinates in which the design is well conditioned."""
