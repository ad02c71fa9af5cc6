"""Censoring and truncation."""

from collections.abc import Mapping

from bayesglm.errors import BayesGLMError
from bayesglm.families.base import Family


def restrict(family: Family, bounds: Mapping[str, float | None]) -> Family:
    """`bounds` holds each limit that is a number, and None for one that is a column."""
    if bounds:
        raise BayesGLMError(f"family={family.name!r} takes no event=, censored= or truncated=")
    return family
