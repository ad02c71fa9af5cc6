"""Models with group effects, smooths or ridges: the likelihood with these integrated out, and its maximum.

A level's effects are b = Λ v, with v standard normal. Arrays put levels and rows last: Λ is (k, k), a factor's effects
are (k, levels), and η is (width, rows). Factors are numbered from the largest to the smallest.
"""
