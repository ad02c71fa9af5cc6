"""Limits on formulas and designs. Each is checked before the work or the memory that it guards."""

from bayesglm.errors import BayesGLMError

FORMULA_LENGTH = 100_000
EXPRESSION_LENGTH = 2_000
NESTING = 30
TERMS = 20_000
EXPANSION = 200_000  # terms formed while multiplying out, before duplicates go
FACTORS_IN_TERM = 10
CODING = 10_000_000  # the work of coding interactions: over the terms, four to the power of their factors of labels
BASIS_COLUMNS = 200
CURVES = 100  # of one smooth, with a factor as by=
COLUMNS = 50_000
CLASSES = 100
GROUP_TERMS = 30  # effects in one level of a grouping factor
GROUP_COEFFICIENTS = 1_500  # in a model with group effects
CROSSED_EFFECTS = 8_000  # beside the largest factor and those in which it is nested; their matrix is dense
GROUP_ROOT = 250_000_000  # all effects times (those + the coefficients): the entries of the covariance's root
OPERATIONS = 200  # within one another, as the terms of a long sum are
KEEP_BYTES = 1 << 30  # a larger design is neither held nor copied, but read again in each pass
DESIGN_BYTES = 16 << 30
DRAW_BYTES = 4 << 30
REPEATED_ROWS = 50_000_000


def require_design_within(size: float) -> None:
    advice = "use fewer columns, or a Dask frame"
    require_within(size, DESIGN_BYTES, "the size of the design matrix in bytes", advice)


def require_within(amount: float, limit: int, what: str, advice: str) -> None:
    if amount > limit:
        raise BayesGLMError(f"{what} is {amount:,.0f}, past the limit of {limit:,}; {advice}")
