"""The model: it joins the data, the family, the prior and the inference, and computes nothing itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesglm.api import pymc_export
from bayesglm.api.results import Fit, Posterior
from bayesglm.classical.fitting import Fitted, fit_latent, fit_plain, kind_of_errors, require_integration, require_mode
from bayesglm.classical.quasi import require_likelihood, why_no_likelihood
from bayesglm.classical.separated import without_separated
from bayesglm.data.distributed import is_dask
from bayesglm.errors import BayesGLMError, SeparationError, listing, require_choice, require_count, show, warn
from bayesglm.families import Family, FamilyLike
from bayesglm.families.binomial import Shares
from bayesglm.formula.plan import KEYWORDS
from bayesglm.model.assembly import from_arrays, from_formula
from bayesglm.model.layout import Layout
from bayesglm.model.observations import Observations
from bayesglm.model.partitions import from_dask
from bayesglm.optimize.problem import Problem, prepare
from bayesglm.priors.resolution import resolve
from bayesglm.results.draws import generator
from bayesglm.results.trained import Trained
from bayesglm.results.wording import describe_model, describe_priors
from bayesglm.sampling import methods
from bayesglm.sampling.prior_draws import sample_prior


class GLM:
    """A generalized linear model: a family, a linear predictor η = Xθ with any group effects, and a prior.

    A model never changes the caller's data, and later changes to an in-memory frame do not change the model.

    Parameters
    ----------
    formula : str or list of str
        Such as ``"y ~ x + g"`` or, with a smooth and lme4's group terms, ``"y ~ s(x) + (z | g)"``. It is parsed, never
        executed. In a list, each later formula is for an auxiliary parameter, as in ``"sigma ~ x"``.
    data : pandas, polars or Dask frame, or dict of columns
    family : str or Family subclass
        ``"normal"``, ``"bernoulli"``, ``"binomial"``, ``"categorical"``, ``"multinomial"``, ``"poisson"``,
        ``"negative_binomial"``, ``"gamma"``, ``"inverse_gaussian"``, ``"beta"``, ``"dirichlet"``,
        ``"multivariate_normal"``, ``"ordinal"``, ``"student_t"``, ``"lognormal"``, ``"weibull"``, ``"tweedie"`` or
        ``"beta_binomial"``; or one with extra zeros, such as ``"zero_inflated_poisson"`` or ``"hurdle_gamma"``.
    link : str, optional
        By default the family's canonical or customary link.
    priors : str, dict or Conjugate
        ``"flat"``, ``"weak"`` or ``"jeffreys"``. A dict's keys are coefficients, terms, auxiliary parameters,
        a grouping factor's ``"sd_g"``, ``"sd_g[x]"`` and ``"corr_g"``, or ``"*"`` for the rest.
    trials : str, optional
        The column of binomial trials.
    offset : str, optional
        A column that is added to η.
    exposure : str, optional
        A column whose logarithm is added to η.
    levels : dict, optional
        The order of a column's labels. A predictor's first is its reference; a softmax response's last is.
    frequency_weights : str, optional
        The column that says how often a row occurs.
    variance_weights : str, optional
        The column that divides a row's variance.
    sampling_weights : str, optional
        The column of survey weights, which bring robust errors.
    event : str, optional
        The column that is true where the response was seen. Elsewhere it is known only to be larger.
    censored : (low, high), optional
        Each a number, a column or None. A response at or past a limit is known only to lie there or beyond.
    truncated : (low, high), optional
        The same, for limits outside which a response never reaches the data.

    Examples
    --------
    >>> import bayesglm as bg
    >>> model = bg.GLM("vote ~ selfLR + age", bg.datasets.load("anes96"), family="bernoulli")
    >>> model.fit().n
    944
    """

    def __init__(
        self,
        formula: str | Sequence[str],
        data: Any,
        family: FamilyLike = "normal",
        link: str | None = None,
        priors: Any = "flat",
        *,
        trials: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        frequency_weights: str | None = None,
        variance_weights: str | None = None,
        sampling_weights: str | None = None,
        event: str | None = None,
        censored: tuple[float | str | None, float | str | None] | None = None,
        truncated: tuple[float | str | None, float | str | None] | None = None,
    ) -> None:
        weights = frequency_weights, variance_weights, sampling_weights
        keywords = _given(trials, offset, exposure, *weights, event, *_ends(censored=censored, truncated=truncated))
        read = from_dask if is_dask(data) else from_formula
        self._join(_observe(partial(read, formula, data), family, link, levels, keywords), priors)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        family: FamilyLike = "normal",
        link: str | None = None,
        priors: Any = "flat",
        *,
        trials: Any = None,
        offset: Any = None,
        exposure: Any = None,
        levels: Any = None,
        frequency_weights: Any = None,
        variance_weights: Any = None,
        sampling_weights: Any = None,
        event: Any = None,
        censored: tuple[Any, Any] | None = None,
        truncated: tuple[Any, Any] | None = None,
    ) -> "GLM":
        """A model with η = Xθ as given. No intercept is added.

        The arguments not listed here are those of `GLM`, with arrays in place of column names.

        Parameters
        ----------
        X : array, frame or SciPy sparse matrix
            The coefficients take a frame's column names, and are otherwise ``x0``, ``x1`` and so on.
        y : array, Series or frame
        levels : sequence, optional
            The order of the response's labels.

        Examples
        --------
        >>> import bayesglm as bg
        >>> bg.GLM.from_arrays([[1, 0], [1, 0], [1, 1], [1, 1]], [1, 3, 6, 8]).fit().coef.round(6).tolist()
        [2.0, 5.0]
        """
        weights = frequency_weights, variance_weights, sampling_weights
        keywords = _given(trials, offset, exposure, *weights, event, *_ends(censored=censored, truncated=truncated))
        model = cls.__new__(cls)
        model._join(_observe(partial(from_arrays, X, y), family, link, levels, keywords), priors)
        return model

    def _join(self, data: Observations, priors: Any) -> None:
        self._data, self._priors = data, dict(priors) if isinstance(priors, Mapping) else priors
        with np.errstate(all="ignore"):
            self._prior = resolve(self._priors, data)
        if self._prior.scales:
            self._data = replace(data, spec=replace(data.spec, scales=self._prior.scales))

    @property
    def family(self) -> Family:
        """The family, bound to the link and the response's labels."""
        return self._data.family

    @property
    def rows_used(self) -> pd.Series:
        """For each row of the data, whether the model uses it."""
        return self._data.rows_used()

    def __repr__(self) -> str:
        data = self._data
        lines = describe_model(data.spec, data.family, data.rows.n, data.nobs, data.selection)
        priors = self._prior.describe_both()
        return "\n".join([*lines, *describe_priors(priors, len(priors))])

    @cached_property
    def _why_no_likelihood(self) -> str:
        return why_no_likelihood(self._data)

    @cached_property
    def _problem(self) -> Problem:
        return prepare(self._data, self._prior)

    @cached_property
    def _posterior_problem(self) -> Problem:
        prior = self._prior.of_posterior
        return self._problem if prior is self._prior else prepare(self._data, prior)

    @property
    def _size(self) -> int:
        """The numbers in one draw."""
        return Layout.of(self.family, self._data.spec).size

    def _trained(self, problem: Problem | None = None) -> Trained:
        problem = problem or self._problem
        if aliased := [j for j in problem.basis.aliased if not self._data.spec.is_basis[j]]:
            names = listing(self._data.spec.predictors.names[j] for j in aliased)
            rows = "" if self.family.plain else " in the rows that inform them"  # a hurdle's mean sees no zeros
            warn(f"not estimated, being collinear with earlier columns{rows}: {names}; such a coefficient is NaN")
        return Trained.of(self._data, self._priors, problem.prior, problem)

    def fit(
        self,
        *,
        se: str = "model",
        cluster: Any = None,
        strata: Any = None,
        separation: str = "error",
        reml: bool = True,
        quadrature: int | None = None,
    ) -> Fit:
        """Find the posterior's mode by Newton's method. Under flat priors it is the maximum likelihood estimate.

        Group effects and smooths are integrated out. `reml` and `quadrature` say how, and change nothing in a model
        without them.

        Parameters
        ----------
        se : {"model", "robust", "jackknife", "quasi"}
            ``"robust"`` is the sandwich estimate, which `cluster`, `strata` and sampling weights imply. ``"jackknife"``
            is HC3, or its analogue for clusters, and suits small data. ``"quasi"`` scales the errors by Pearson's
            dispersion. The choice carries into every interval. All three allow Poisson amounts and binomial shares
            that are not whole.
        cluster : str, list of str, or array, optional
            A column, or a label for each row of the data, within whose groups rows may be dependent; or several
            columns that cross. With G groups in the column that has fewest, tests and intervals have G − 1 degrees of
            freedom. Neither this nor `se` is for group terms or smooths.
        strata : str or array, optional
            A survey's strata, within which `cluster` gives the sampling units; by default each row is one.
        separation : {"error", "drop"}
            ``"drop"`` leaves out the rows that are predicted perfectly, and gives NaN for what only they determine.
        reml : bool
            Whether the variances of a linear model, or of any with a smooth, maximize the restricted likelihood. It
            needs flat coefficients.
        quadrature : int, optional
            The Gauss-Hermite nodes for each effect of the factor with the most levels; 1 is Laplace's approximation.
            By default nodes are added until the log-likelihood settles. A linear model needs none.

        Raises
        ------
        SeparationError
            If the likelihood has no maximum.
        BayesGLMError
            If the optimizer does not converge.
        """
        require_mode(self._prior)
        data, kind = self._data, kind_of_errors(self._data, self._prior, se, cluster, strata)
        require_integration(reml, quadrature)
        require_choice("separation", separation, ("error", "drop"))
        if kind == "model":
            require_likelihood(self._why_no_likelihood, "a plain fit()")

        def estimate(data: Observations, problem: Problem) -> Fitted:
            if data.spec.groups or problem.prior.latent:
                return fit_latent(data, problem, reml, quadrature)
            return fit_plain(data, problem, kind, cluster, strata)

        try:
            found, trained = estimate(data, self._problem), self._trained()
        except SeparationError:
            if separation != "drop":
                raise
            data, problem, dropped = without_separated(data, self._problem)
            found, trained = estimate(data, problem), Trained.of(data, self._priors, self._prior, problem, dropped)
        parameters, uncertainty, limit, integration, smoothness = found
        why = self._why_no_likelihood
        fit = Fit(trained, parameters, uncertainty, limit, {}, why, integration, quadrature is None, smoothness)
        for warning in fit._warnings:
            warn(warning)
        return fit

    def sample(self, draws: int = 1000, *, chains: int = 4, seed: Any = None, engine: str = "native") -> Posterior:
        """Draw from the posterior by NUTS.

        Every run is diagnosed. A slow one is lengthened, a divergent one is run again with more care, and one that
        stays poor warns.

        Parameters
        ----------
        draws : int
            How many to keep in each chain.
        chains : int
        seed : int, optional
            The same seed gives the same draws on the same machine.
        engine : {"native", "pymc"}
            ``"pymc"`` samples `to_pymc` with PyMC's own NUTS: the same posterior, more slowly.
        """
        require_count("draws", draws)
        require_count("chains", chains)
        require_choice("engine", engine, ("native", "pymc"))
        methods.require_room(int(chains) * int(draws), self._size)
        require_likelihood(self._why_no_likelihood, "sample()")
        self._data.require_local("sample()", "fit()" if self._data.spec.groups else "fit() or approximate()")
        result = methods.sample(self._data, self._posterior_problem, chains, draws, generator(seed), engine)
        return Posterior(self._trained(self._posterior_problem), *result)

    def approximate(self, draws: int = 4000, *, seed: Any = None) -> Posterior:
        """Draw from the Laplace approximation and correct it by importance sampling, in two passes over the rows.

        It suits large data. If the correction is unreliable it refuses, and `sample` is the way.

        Parameters
        ----------
        draws : int
        seed : int, optional
        """
        require_count("draws", draws, 100)
        methods.require_room(int(draws), self._size)
        require_likelihood(self._why_no_likelihood, "approximate()")
        result = methods.approximate(self._data, self._posterior_problem, draws, generator(seed))
        return Posterior(self._trained(self._posterior_problem), *result)

    def sample_prior(self, draws: int = 1000, *, seed: Any = None) -> Posterior:
        """Draw from the prior, which must be proper, for prior predictive checks.

        Parameters
        ----------
        draws : int
        seed : int, optional
        """
        require_count("draws", draws)
        methods.require_room(int(draws), self._size)
        require_likelihood(self._why_no_likelihood, "sample_prior()")
        result, problem = sample_prior(self._data, self._prior.of_posterior, draws, generator(seed))
        return Posterior(Trained.of(self._data, self._priors, self._prior.of_posterior, problem), *result)

    def to_pymc(self, data: Any = None, extend: pymc_export.Extension | None = None) -> Any:
        """The same model as a `pymc.Model`, to inspect or extend.

        It has the variable ``coef``, the auxiliary parameters by name, and PyMC's own distribution as the likelihood,
        named after the response. Its initial point is the mode, if there is one. A grouping factor g adds ``sd_g``,
        ``corr_g`` and ``coef_g``; the point is then the mode without the group terms, with every effect at zero.

        Parameters
        ----------
        data : frame, optional
            Other rows, coded with the training levels, knots and priors, for `pm.sample_posterior_predictive` on a
            trace that PyMC drew from the training model. They need no response.
        extend : function, optional
            ``extend(eta, rows)`` runs inside the model, and returns the η that the likelihood sees. `rows` is a pandas
            frame of the rows used. With several linear predictors, η has a column for each, the mean's first.
        """
        require_likelihood(self._why_no_likelihood, "to_pymc()")
        self._data.require_local("to_pymc()")
        problem = self._posterior_problem
        return pymc_export.to_pymc(Trained.of(self._data, self._priors, problem.prior, problem), data, extend)


def _observe(read: Callable[..., Observations], family: FamilyLike, *options: object) -> Observations:
    """A binary family's response that is not two labels may be shares. If it is neither, the first error holds."""
    try:
        return read(family, *options)
    except BayesGLMError:
        if family in ("bernoulli", "binomial"):
            with suppress(BayesGLMError):
                return read(Shares, *options)
        raise


def _given(*values: Any) -> dict[str, Any]:
    return {keyword: value for keyword, value in zip(KEYWORDS, values, strict=True) if value is not None}


def _ends(**pairs: Any) -> Iterator[Any]:
    """Each pair's lower and upper limit. An infinite one is none."""
    for keyword, pair in pairs.items():
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise BayesGLMError(
                f"{keyword}= takes a lower and an upper limit, as in {keyword}=(0, None), not {show(pair)}"
            )
        for end, none in zip(pair or (None, None), (-np.inf, np.inf)):
            if isinstance(end, bool) or (isinstance(end, Real) and end != none and not np.isfinite(float(end))):
                raise BayesGLMError(f"a limit in {keyword}= is a number, a column or None, not {show(end)}")
            yield None if isinstance(end, Real) and end == none else end
