"""The posterior's mode, or the reason why there is none."""
