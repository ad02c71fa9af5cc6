"""Models with group effects: the likelihood with the effects integrated out, and its maximum.

A level's effects are b = Λ v, with v standard normal. Arrays put levels and rows last: Λ is (k, k), a factor's effects
are (k, levels), and η is (width, rows). Factors are numbered from the largest to the smallest.
"""
