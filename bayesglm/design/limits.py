"""Limits on formulas and designs. Each is checked before the work or the memory that it guards."""

from bayesglm.errors import BayesGLMError

FORMULA_LENGTH = 200_000
EXPRESSION_LENGTH = 2_000
NESTING = 30
TERMS = 20_000
EXPANSION = 500_000  # terms formed while multiplying out, before duplicates go
FACTORS_IN_TERM = 10
BASIS_COLUMNS = 200
COLUMNS = 50_000
CLASSES = 100
DESIGN_BYTES = 16 << 30
DRAW_BYTES = 4 << 30
REPEATED_ROWS = 50_000_000


def require_within(amount: float, limit: int, what: str, advice: str) -> None:
    if amount > limit:
        raise BayesGLMError(f"{what} is {amount:,.0f}, past the limit of {limit:,}; {advice}")
