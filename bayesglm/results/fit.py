"""The result of `GLM.fit`."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.errors import BayesGLMError, SeparationError, require_choice
from bayesglm.families.links import LINKS
from bayesglm.inference.curvature import Root
from bayesglm.inference.submodels import goodness, profile_limits, refit
from bayesglm.inference.uncertainty import Uncertainty, pearson, residual_df
from bayesglm.results import classical
from bayesglm.results.base import Estimate, Result, require_probability
from bayesglm.results.cases import Cases, Coded, expected_response, linear_predictor
from bayesglm.results.context import Context
from bayesglm.results.wording import as_text, heading, number

DELTA = 1e-3  # the step of the delta method's central differences, in standard errors
FIGURES = ("loglik", "deviance", "null_deviance", "pearson")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """The posterior's mode, which under flat priors is the maximum likelihood estimate.

    Examples
    --------
    >>> import bayesglm as bg
    >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
    >>> fit.coef.round(3).to_dict()
    {'Intercept': 147.475, 'income': 0.485}
    """

    _context: Context
    _parameters: NDArray
    _uncertainty: Uncertainty
    _limit: str = ""  # why `aux` is zero or infinite, if it is
    _figures: dict[str, float] = field(
        default_factory=dict
    )  # each costs a pass over the rows, so waits to be asked for

    @property
    def coef(self) -> Any:
        """The coefficients: a Series, or a frame with a column for each outcome. A collinear column's is NaN."""
        return self._context.labelled(self._parameters, "coef")

    @property
    def se(self) -> Any:
        """The standard errors of `coef`."""
        root = self._uncertainty.root
        return self._context.labelled(self._parameters * np.nan if root is None else np.sqrt(root.variances), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        context = self._context
        spread = self._root.dense()[: len(context.names)] * np.where(context.estimated, 1.0, np.nan)[:, None]
        return pd.DataFrame(spread @ spread.T, context.names, context.names)

    @property
    def aux(self) -> dict[str, Any]:
        """The family's other parameters, on their natural scale, at the joint maximum."""
        aux, a = self._context.family.aux, self._parameters[len(self._context.names) :]
        if not aux.size:
            return {}
        value = aux.natural(aux.values(a))
        return {aux.name: aux.labelled((np.inf if a[0] > 0 else 0.0) + 0 * value if self._limit else value)}

    @property
    def aux_se(self) -> dict[str, Any]:
        """The standard errors of `aux`."""
        aux, first = self._context.family.aux, len(self._context.names)
        if not aux.size:
            return {}
        steps = DELTA / 10 * self._root.panel[first:]
        up, down = (aux.natural(aux.values(self._parameters[first:, None] + sign * steps)) for sign in (1, -1))
        se = np.sqrt(((up - down) ** 2).sum(0)) / (2 * DELTA / 10)
        return {aux.name: aux.labelled(se * np.nan if self._limit else se)}

    # ---- goodness of fit

    def _figure(self, name: str) -> float:
        if name not in self._figures:
            data, family = self._context.observations(name), self._context.family
            if name == "null_deviance":
                self._figures[name] = self._null_deviance()
            elif name == "pearson":
                self._figures[name] = data.rows.reduce(partial(pearson, family, self._parameters))
            elif self._limit and not family.discrete:
                self._figures.update(loglik=np.inf, deviance=0.0)
            else:
                self._figures.update(
                    zip(("loglik", "deviance"), data.rows.reduce(partial(goodness, family, self._parameters)))
                )
        return float(self._figures[name])

    def _null_deviance(self) -> float:
        context, family = self._context, self._context.family
        depends_on_aux = family.aux.size and not (family.has_dispersion or family.quadratic or family.aux.is_location)
        columns = np.zeros(0, int) if context.spec.predictors.constant is None or family.aux.is_location else None
        try:
            aux = (
                self._parameters[len(context.names) :]
                if depends_on_aux or (columns is not None and not family.aux.is_location)
                else None
            )
            return refit(context.observations(""), columns, aux)[1]
        except SeparationError:  # the response never varies
            return 0.0
        except BayesGLMError:
            return np.nan

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, constants included."""
        return self._figure("loglik")

    @property
    def deviance(self) -> float:
        """The unscaled residual deviance."""
        return self._figure("deviance")

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self._figure("null_deviance")

    @property
    def _rank(self) -> int:
        return len(self._context.columns) - len(self._context.aliased)

    @property
    def _size(self) -> int:
        return self._rank * self._context.family.width + self._context.family.aux.size

    @property
    def _pearson_ratio(self) -> float:
        spare = residual_df(self._context.family, self._context.nobs, self._rank)
        return self._figure("pearson") / spare if spare > 0 else np.nan

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom where the dispersion is estimated, and otherwise 1."""
        return self._pearson_ratio if self._context.family.has_dispersion or self._uncertainty.kind == "quasi" else 1.0

    def _criterion(self, penalty: float) -> float:
        return np.nan if "sampling_weights" in self._context.spec.plan.roles else penalty * self._size - 2 * self.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting `aux`. It is NaN under sampling weights, which give no likelihood."""
        return self._criterion(2.0)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._criterion(float(np.log(self._context.nobs)))

    # ---- uncertainty

    @property
    def _root(self) -> Root:
        return self._uncertainty.root or Root.of(np.full((len(self._parameters), 1), np.nan))

    def _critical(self, prob: float) -> float:
        df = self._uncertainty.df
        return special.ndtri((1 + prob) / 2) if df == np.inf else special.stdtrit(df, (1 + prob) / 2)

    @property
    def _centre(self) -> NDArray:
        return self._parameters[None]

    @cached_property
    def _points(self) -> NDArray:
        steps = DELTA * self._root.dense().T
        return self._parameters + np.vstack([0 * self._parameters, steps, -steps])

    def _summarize(self, values: NDArray, prob: float, scale: str = "identity") -> Estimate:
        link, half = LINKS[scale], len(values) // 2
        with np.errstate(all="ignore"):
            se, linked = (
                np.sqrt(((v[1 : half + 1] - v[half + 1 :]) ** 2).sum(0)) / (2 * DELTA)
                for v in (values, link.of_mean(values))
            )
            margin, centre = self._critical(prob) * np.where(se == 0, 0.0, linked), link.of_mean(values[0])
            return Estimate(values[0], se, link.inverse(centre - margin), link.inverse(centre + margin))

    def _draw_parameters(self, draws: int, rng: np.random.Generator) -> NDArray:
        """Normal draws. An estimated dispersion is drawn from its χ² distribution, which for a linear model is exact."""
        family, uncertainty, first = self._context.family, self._uncertainty, len(self._context.names)
        steps = self._root.apply(rng.standard_normal((draws, self._root.size)))
        if uncertainty.df < np.inf:
            ratio = uncertainty.df / rng.chisquare(max(uncertainty.df, 1e-9), (draws, 1))
            steps[:, :first] *= np.sqrt(ratio)
            if family.has_dispersion or family.quadratic:
                spread = ratio * self._context.nobs / max(uncertainty.df, 1e-9)
                steps[:, first + np.flatnonzero(family.aux.logged)] = -np.log(spread) / getattr(
                    family.aux, "power", -2.0
                )
        return self._parameters + steps

    def _link_margins(self, coded: Coded) -> tuple[NDArray, NDArray]:
        """η and its variance, each (width, rows)."""
        p = len(self._context.columns)
        eta = linear_predictor(self._context, self._centre, coded)[0][:, 0]
        return eta, np.stack([self._root.variances_of(coded.X, k * p) for k in range(len(eta))])

    def _mean_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        family = self._context.family
        if family.means and not family.quadratic:
            return super()._mean_bounds(cases, prob)

        def bounds(coded: Coded) -> NDArray:
            eta, variance = self._link_margins(coded)
            ends = eta + self._critical(prob) * np.sqrt(variance) * np.array([-1.0, 1.0])[:, None, None]
            if family.positive_eta:
                return np.where(eta > 0, np.sort(family.link.inverse(np.maximum(ends, 0.0)), axis=0), np.nan)
            means = family.link.inverse(ends)
            through_pole = (ends[0] * ends[1] <= 0) & np.isinf(family.link.inverse(np.zeros(1)))
            return np.where(through_pole, np.array([-np.inf, np.inf])[:, None, None], np.sort(means, axis=0))

        return cases.map(bounds)

    def _observation_bounds(self, cases: Cases, prob: float) -> list[NDArray]:
        family = self._context.family
        if not family.quadratic:
            return super()._observation_bounds(cases, prob)
        value = np.asarray(self.aux[family.aux.name])
        noise = np.diag(value)[:, None] if value.ndim else value**2
        noise = noise * (self._context.nobs / max(self._uncertainty.df, 1e-9) if self._context.is_flat else 1.0)

        def bounds(coded: Coded) -> NDArray:
            eta, variance = self._link_margins(coded)
            return (
                eta
                + self._critical(prob) * np.sqrt(variance + noise / coded.size) * np.array([-1.0, 1.0])[:, None, None]
            )

        return cases.map(bounds)

    def _draw_observations(self, points: NDArray, coded: Coded) -> NDArray:
        drawn, family = super()._draw_observations(points, coded), self._context.family
        if self._uncertainty.kind != "quasi" or family.has_dispersion or family.response == "labels":
            return drawn
        # A quasi-likelihood has no distribution, so the family's draws are stretched to its variance.
        mean = expected_response(self._context, points, coded) * coded.size
        stretched = np.clip(
            mean + np.sqrt(self._uncertainty.inflation) * (drawn - mean), 0, family.bounds[1] * coded.size
        )
        return np.rint(stretched) if family.discrete else stretched

    # ---- tables

    def summary(self, *, exponentiate: bool = False, interval: str = "wald", prob: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient.

        Parameters
        ----------
        exponentiate : bool
            Whether to show odds or rate ratios. The standard error is then the ratio's, by the delta method.
        interval : {"wald", "profile"}
            ``"profile"`` inverts the likelihood-ratio test, as R's ``confint`` does; under a prior, the penalized one.
        prob : float

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``statistic``, ``p_value``, ``lower`` and ``upper``. Under priors that are not flat
            there is no statistic or p value.
        """
        require_choice("interval", interval, ("wald", "profile"))
        require_probability(prob)
        context, df = self._context, self._uncertainty.df
        estimate, se = (np.ravel(np.asarray(part), "F") for part in (self.coef, self.se))
        table = pd.DataFrame({"estimate": estimate, "se": se}, context.names)
        if context.is_flat:
            statistic = table["statistic"] = table["estimate"] / table["se"]
            table["p_value"] = 2 * (
                special.ndtr(-abs(statistic)) if df == np.inf else special.stdtr(df, -abs(statistic))
            )
        margin = self._critical(prob) * se
        table["lower"], table["upper"] = (
            (estimate - margin, estimate + margin) if interval == "wald" else self._profile(prob)
        )
        if exponentiate:
            context.require_ratios()
            with np.errstate(over="ignore"):
                table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
            table["se"] *= table["estimate"]
        return table

    def _profile(self, prob: float) -> NDArray:
        context, uncertainty = self._context, self._uncertainty
        if uncertainty.kind == "robust" or uncertainty.root is None:
            raise BayesGLMError(
                "a profile interval rests on the likelihood and its curvature; for this fit use interval='wald'"
            )
        hold_aux = context.is_flat and (context.family.has_dispersion or context.family.tests_by_deviance)
        drop = special.ndtri((1 + prob) / 2) ** 2 / 2 * uncertainty.inflation
        with np.errstate(all="ignore"):
            return profile_limits(context.problem("a profile interval"), drop, hold_aux)

    def residuals(self, kind: str = "deviance") -> Any:
        """The residuals of the rows used, as R defines them.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working"}
            With several outcomes, deviance residuals have no sign, and the others have a column for each outcome.
        """
        require_choice("kind of residual", kind, classical.RESIDUALS)
        values = classical.residuals(self._context, self._parameters, kind)
        return self._frame(
            values, () if kind == "deviance" else self._context.family.means, self._context.table("").index
        )

    def influence(self) -> pd.DataFrame:
        """Each row's ``leverage`` and ``cooks_distance``, as R's ``hatvalues`` and ``cooks.distance``."""
        family = self._context.family
        inflation = self.dispersion
        if family.has_dispersion or family.quadratic:
            precision = np.exp(self._parameters[-1] * family.aux.power) if family.has_dispersion else 1.0  # type: ignore[attr-defined]
            inflation = self._pearson_ratio * precision
        values = classical.influence(self._context, self._parameters, inflation)
        return pd.DataFrame(values.T, self._context.table("").index, ["leverage", "cooks_distance"])

    def anova(self) -> pd.DataFrame:
        """A likelihood-ratio test of each term that no interaction contains, as R's ``drop1(test="LRT")``.

        With robust standard errors, the tests are Wald tests.

        Returns
        -------
        DataFrame
            ``df``, the ``deviance`` without the term, the χ² ``statistic`` and its ``p_value``.
        """
        if not self._context.is_flat:
            raise BayesGLMError(
                'anova() tests maximum likelihood fits, so it needs priors="flat"; for posteriors use bg.compare()'
            )
        figures = self.loglik, self.deviance, self.dispersion
        return classical.single_term_deletions(self._context, self._parameters, self._uncertainty, *figures)

    def _sections(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        context, family, uncertainty = self._context, self._context.family, self._uncertainty
        statistic = "z" if uncertainty.df == np.inf else "t"
        table = as_text(self.summary()).rename(
            columns={"statistic": statistic, "p_value": "p", "lower": "2.5%", "upper": "97.5%"}
        )
        lines = []
        for name, value in self.aux.items():
            if isinstance(value, float):
                lines.append(f"{name} {number(value)} (se {number(self.aux_se[name], 3)})")
            else:
                shown = value if value.ndim > 1 else pd.DataFrame({"estimate": value, "se": self.aux_se[name]})
                lines += [f"{name}:", *as_text(shown).to_string().splitlines()]
        spare = context.nobs - self._rank
        lines.append(
            f"deviance {number(self.deviance, 6)} on {spare:,.0f} degrees of freedom; null deviance {number(self.null_deviance, 6)}"
        )
        lines.append(f"log-likelihood {number(self.loglik, 6)}, AIC {number(self.aic, 6)}, BIC {number(self.bic, 6)}")
        if family.has_dispersion or uncertainty.kind == "quasi":
            lines.append(
                f"dispersion {number(self.dispersion)}" + ", by quasi-likelihood" * (uncertainty.kind == "quasi")
            )
        if uncertainty.kind == "robust":
            lines.append(
                "standard errors are robust" + f", in {uncertainty.clusters:,} clusters" * bool(uncertainty.clusters)
            )
        if not context.is_flat:
            lines.append("standard errors and intervals are from the Laplace approximation")
        return (
            heading(context),
            table,
            lines + [f"note: {note}" for note in (self._limit, self._overdispersion()) if note],
        )

    def _overdispersion(self) -> str:
        family = self._context.family
        if not family.overdispersion_remedy or self._uncertainty.kind != "model":
            return ""
        ratio, spare = self._pearson_ratio, residual_df(family, self._context.nobs, self._rank)
        if not (ratio > 1.2 and special.chdtrc(spare, ratio * spare) < 0.01):
            return ""
        return (
            f"the data is over-dispersed (Pearson's statistic is {ratio:.2f} times its degrees of freedom), so these "
            f"standard errors are too small; {family.overdispersion_remedy}"
        )
