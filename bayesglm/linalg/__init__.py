"""Dense and sparse matrices, their factorizations and their rank. Nothing here knows a model."""
