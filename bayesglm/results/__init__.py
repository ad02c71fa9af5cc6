"""What a model returns, and everything that is done with it afterwards."""
