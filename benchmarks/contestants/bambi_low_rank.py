"""Bambi, sampled by nutpie with a low-rank mass matrix."""

from functools import partial

from benchmarks.contestants import bambi
from benchmarks.contestants.pymc import LOW_RANK

sample = partial(bambi.sample, inference_method="nutpie", nuts=LOW_RANK)
