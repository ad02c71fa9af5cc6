"""From checked rows and a prior to modes and draws."""
