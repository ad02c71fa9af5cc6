"""What figures and the report need of a result, beyond the methods that its users call."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.results.base import Result
from bayesglm.results.cases import Cases
from bayesglm.results.fit import BaseFit
from bayesglm.results.posterior import BasePosterior


class Printed(NamedTuple):
    heading: list[str]
    table: pd.DataFrame
    figures: list[str]  # the lines under the table, without notes and warnings


def printed(result: Result, **options: float | str) -> Printed:
    """The parts of the printed result. The options are those of its summary."""
    heading, table, below = result._sections(**options)  # type: ignore[arg-type]
    alerts = result._alerts
    return Printed(heading, table, [line for line in below if line not in alerts])


def is_prior(result: Result) -> bool:
    return isinstance(result, BasePosterior) and result.diagnostics.method == "prior"


def is_reml(result: Result) -> bool:
    return isinstance(result, BaseFit) and result._integration is not None and result._integration.reml


def has_robust_errors(result: Result) -> bool:
    return isinstance(result, BaseFit) and result._uncertainty.kind == "robust"


def notes_scatter(result: Result) -> bool:
    """Whether a note says that the data scatters more than the model allows."""
    return bool(result._scatter_notes() if isinstance(result, BaseFit) else result.notes)


def degrees_of_freedom(fit: BaseFit) -> float:
    """Of Student's t; infinite for the normal."""
    return fit._uncertainty.df


def point_estimate(result: Result) -> NDArray:
    """A fit's parameters, or a posterior's mean."""
    return result._centre.mean(0)


def one_draw(result: Result) -> NDArray:
    """Parameters whose residuals are distributed, under the model, as the true errors are.

    Estimated group effects are shrunk and have bent to their own rows, so theirs have a trend and too little spread.
    """
    rng, layout = np.random.default_rng(0), result.model.layout
    if not isinstance(result, BaseFit):
        return result._draws(1, rng).points[0]
    (step,) = result._root.apply(rng.standard_normal((1, result._root.size)))
    # A dispersion stays at its estimate, since near a boundary the error of its logarithm has no bound.
    return point_estimate(result) + np.where(layout.logged & ~layout.located, 0, np.nan_to_num(step))


def sampler_statistic(posterior: BasePosterior, name: str) -> NDArray:
    """(chains, draws)."""
    return posterior._statistics[name]


def why_no_intervals(result: Result) -> str:
    return result._without_uncertainty


def why_no_replicates(result: Result) -> str:
    quasi = "a quasi-likelihood states no distribution" if result._lacks_distribution else ""
    return result._without_uncertainty or quasi


def simulated(result: Result, cases: Cases, draws: int, most: int, rng: np.random.Generator) -> NDArray:
    """Responses for the rows (outcomes, draws, rows), for `most` outcomes."""
    drawn = result._draws(draws, rng)
    parts = cases.map(lambda coded: result._draw_observations(drawn, coded)[:most].astype(float), drawn.cost)
    return np.concatenate(parts, axis=-1)
