"""The model's shape: its parameters' layout, its rows, and what is left of it without them."""
