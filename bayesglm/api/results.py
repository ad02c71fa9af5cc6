"""The results that users hold. They add to the numbers of `bayesglm.results` what is drawn or written from them."""

import os
from typing import TYPE_CHECKING, Any

from bayesglm.families import FamilyLike
from bayesglm.results.base import Result
from bayesglm.results.fit import BaseFit
from bayesglm.results.posterior import BasePosterior
from bayesglm.storage import file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Presentable(Result):
    """The figures and the report import matplotlib, which is slow, so they are imported at their first use."""

    def plot(self, kind: str, **options: Any) -> "Figure":
        """Draw a figure.

        Parameters
        ----------
        kind : {"forest", "posterior", "trace", "rank", "energy", "predictive", "residuals", "effect", "groups"}
            Or ``"smooths"`` or ``"survival"``. ``"trace"``, ``"rank"`` and ``"energy"`` are for draws from `sample`.
        **options
            ``terms=`` chooses the coefficients, ``prob=`` the intervals' probability, and ``exponentiate=`` a forest
            of ratios. ``"effect"`` takes ``term=``, ``by=`` and the ``groups=`` of `predict`. ``"groups"`` shows the
            levels' effects of the grouping factor ``term=``. ``"survival"`` draws a curve for each row of ``new=``, or
            else checks the model against Kaplan and Meier's, within ``by=``.

        Returns
        -------
        matplotlib.figure.Figure
            It is outside pyplot; use its ``savefig`` or ``show``.
        """
        from bayesglm.plots import draw

        return draw(self, kind, **options)

    def report(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write one self-contained HTML page with the model, the estimates, the diagnostics and the plots.

        Parameters
        ----------
        path : path
            Replaced whole or not at all.
        **options
            Those of ``summary``, such as ``exponentiate=`` and ``prob=``.
        """
        from bayesglm.report import write

        write(self, path, **options)

    def save(self, path: str | os.PathLike[str], *, include_data: bool = False) -> None:
        """Write one netCDF file, which `bayesglm.load` reads.

        With group effects, it holds each level's label and effect.

        Parameters
        ----------
        path : path
            Replaced whole or not at all.
        include_data : bool
            Whether to store the model's columns of the training rows, which residuals, LOO and checks need.
        """
        file.save(self, path, include_data)


class Fit(BaseFit, Presentable):
    """The posterior's mode, which under flat priors is the maximum likelihood estimate.

    Examples
    --------
    >>> import bayesglm as bg
    >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
    >>> fit.coef.round(3).to_dict()
    {'Intercept': 147.475, 'income': 0.485}
    """


class Posterior(BasePosterior, Presentable):
    """Draws of the parameters.

    Attributes
    ----------
    diagnostics : Diagnostics
        The smallest effective sample size, the largest R-hat, divergences and, for `approximate`, k-hat.

    Examples
    --------
    >>> import bayesglm as bg
    >>> posterior = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).sample(seed=1)
    >>> posterior.summary().index.tolist()
    ['coef[Intercept]', 'coef[income]', 'sigma']
    """


def load(path: str | os.PathLike[str], *, family: FamilyLike | None = None) -> Fit | Posterior:
    """Read a result that its `save` method wrote. The file holds no code, and nothing in it is executed.

    Parameters
    ----------
    path : path
    family : Family subclass, optional
        The class of the model's family, if that is one of your own.

    Returns
    -------
    Fit or Posterior
        Unless it was saved with ``include_data=True``, the calls that need the training rows refuse.

    Raises
    ------
    BayesGLMError
        If the file is missing, damaged, not bayesglm's, or of a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import bayesglm as bg
    >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "engel.nc"))
    ...     loaded = bg.load(pathlib.Path(folder, "engel.nc"))
    >>> loaded.predict({"income": [1000]}).round(1).tolist()
    [632.7]
    """
    return file.load(path, family, Fit, Posterior)
