"""The effective degrees of freedom of a posterior's smooths, from the draws alone.

Given its sd, a penalized coefficient counts for 1 − Var(z), where z is the coefficient over that sd. This is its entry
in the diagonal of (XᵀWX + S)⁻¹XᵀWX, and the posterior mean of Var(z) is what a regression of z on the sds leaves.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesglm.model.model import Model

DEGREE = 4  # of that regression, in sd / (sd + its median)


@np.errstate(all="ignore")
def smooth_table(model: Model, points: NDArray) -> pd.DataFrame:
    sds, start, edf = np.exp(model.layout.read("scales", points)), 0, {}  # the smooths' come first, in order
    for smooth in model.spec.smooths:
        own = sds[:, start : (start := start + len(smooth.penalized))]
        z = np.hstack([points[:, columns] / sd[:, None] for columns, sd in zip(smooth.penalized, own.T)])
        shares = own / (own + np.median(own, axis=0))
        powers = np.hstack([np.ones((len(z), 1)), *(shares**k for k in range(1, DEGREE + 1))])
        fitted, _, rank, _ = np.linalg.lstsq(powers, z)
        variances = ((z - powers @ fitted) ** 2).sum() / (len(z) - rank if len(z) > rank else np.nan)
        edf[smooth.name] = model.estimated[smooth.columns].sum() - np.minimum(variances, z.shape[1])
    return pd.DataFrame({"edf": pd.Series(edf, dtype=float)})
