"""A smooth's partial effect: what it alone adds to its linear predictor."""

import numpy as np
import pandas as pd

from bayesglm.errors import require_choice
from bayesglm.results.population import by_heading
from bayesglm.results.summary import require_probability
from bayesglm.results.uncertain import Uncertain

POINTS = {1: 100, 2: 30}  # along each column of a smooth of so many


def partial_effect(result: Uncertain, name: str, prob: float = 0.95) -> pd.DataFrame:
    """A curve of `spec.smooths` on a grid between its outer knots, as mgcv's plot shows it.

    The table has a column for each input, of which the last varies fastest, and then those of an `Estimate`. A curve
    that multiplies a number is given where that number is one.
    """
    require_probability(prob)
    smooths = {smooth.name: smooth for smooth in result.model.spec.smooths}
    require_choice("smooth", name, smooths)
    term, columns = smooths[name].term, smooths[name].columns
    axes = [np.linspace(own.knots[0], own.knots[-1], POINTS[len(term.inputs)]) for own in term.basis.margins]
    grid = [x.ravel() for x in np.meshgrid(*axes, indexing="ij")]
    weights = np.zeros((len(result.model.columns), len(grid[0])))
    weights[columns] = term.basis(grid).T
    inputs = {by_heading(x.name): values for x, values in zip(term.call.inputs, grid)}
    return pd.DataFrame(inputs | result._summarize(result._combine(weights), prob)._asdict())
