"""The result of `GLM.fit`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.nested import Test, nested_test, single_term_deletions
from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.residuals import RESIDUALS, influence, residuals
from bayesglm.classical.submodels import Refit, goodness, profile_limits, refit
from bayesglm.classical.uncertainty import Uncertainty, has_free_scale, pearson, residual_df
from bayesglm.errors import BayesGLMError, SeparationError, listing, require_choice, warn
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.linalg.root import Root
from bayesglm.marginal.estimate import Integration
from bayesglm.results.base import require_probability
from bayesglm.results.labelling import as_prediction
from bayesglm.results.notes import may_be_overdispersed, overdispersion
from bayesglm.results.population import variables_of
from bayesglm.results.trained import Trained
from bayesglm.results.wald import SLOPE_STEP, WaldResult
from bayesglm.results.wording import as_text, captions, heading, number, tails

FIGURES = ("loglik", "deviance", "null_deviance", "pearson")


@dataclass(frozen=True, eq=False, repr=False)
class BaseFit(WaldResult):
    """The numbers of a `Fit`."""

    model: Trained
    _parameters: NDArray
    _uncertainty: Uncertainty
    _limit: str = ""  # why `aux` is zero or infinite, if it is
    _figures: dict[str, float] = field(default_factory=dict)  # each costs a pass over the rows, so waits to be asked
    _why_no_likelihood: str = ""  # the first cell of a count that is not whole, if there is one
    _integration: Integration | None = None  # of a model with group effects

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The coefficients: a Series, or a frame with a column for each outcome. A collinear column's is NaN."""
        return self.model.labelled(self._parameters, "coef")

    @property
    def se(self) -> pd.Series | pd.DataFrame:
        """The standard errors of `coef`."""
        return self.model.labelled(np.sqrt(self._variances(lambda root: root.variances)), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        names, root = self.model.names, self._root[self.model.layout.coef]
        known = np.isfinite(np.ravel(self.se, "F"))
        covariance = root.apply(root.transposed(np.eye(len(names))).T)
        return pd.DataFrame(np.where(known & known[:, None], covariance, np.nan), names, names)

    @property
    def aux(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The family's other parameters, on their natural scale, at the joint maximum."""
        aux, a = self.model.family.aux, self._aux
        if not aux.size:
            return {}
        value = aux.natural(aux.values(a))
        return {aux.name: aux.labelled((np.inf if a[0] > 0 else 0.0) + 0 * value if self._limit else value)}

    @property
    def aux_se(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The standard errors of `aux`."""
        aux = self.model.family.aux
        if not aux.size:
            return {}

        def variances(root: Root) -> NDArray:
            steps = SLOPE_STEP * root[self.model.layout.aux].dense()
            up, down = (aux.natural(aux.values(self._aux[:, None] + sign * steps)) for sign in (1, -1))
            return (((up - down) / (2 * SLOPE_STEP)) ** 2).sum(0)

        se = np.sqrt(self._variances(variances))
        return {aux.name: aux.labelled(se * np.nan if self._limit else se)}

    # ---- goodness of fit

    def _figure(self, name: str) -> float:
        if name not in self._figures:
            data, family = self.model.observations(name), self.model.family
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
        model, family = self.model, self.model.family
        depends_on_aux = family.aux.size and not (has_free_scale(family) or family.aux.is_location)
        # As in R, a formula with no intercept has a null model without one, even if its dummies span a constant.
        predictors = model.spec.predictors
        has_intercept = "Intercept" in model.columns if model.spec.plan.formula else predictors.constant is not None
        columns = None if has_intercept and not family.aux.is_location else np.zeros(0, int)
        held = depends_on_aux or not (has_intercept or family.aux.is_location)
        try:
            return refit(model.observations(""), columns, self._aux if held else None).deviance
        except SeparationError:  # the response never varies
            return 0.0
        except BayesGLMError:
            return np.nan

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, constants included."""
        require_likelihood(self._why_no_likelihood, "loglik")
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
    def _goodness(self) -> Refit:
        return Refit(self._figure("loglik"), self.deviance, self._rank)

    def _test_against(self, smaller: "BaseFit") -> Test:
        with np.errstate(all="ignore"):
            return nested_test(self.model, self._uncertainty, self.dispersion, smaller._goodness, self._goodness)

    @property
    def _size(self) -> int:
        return self._rank * self.model.family.width + self.model.family.aux.size

    @property
    def _pearson_ratio(self) -> float:
        spare = residual_df(self.model.family, self.model.nobs, self._rank)
        return self._figure("pearson") / spare if spare > 0 else np.nan

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom where the dispersion is estimated, and otherwise 1."""
        return self._pearson_ratio if self.model.family.has_dispersion or self._uncertainty.kind == "quasi" else 1.0

    def _criterion(self, name: str, penalty: float) -> float:
        require_likelihood(self._why_no_likelihood, name)
        return np.nan if "sampling_weights" in self.model.spec.plan.roles else penalty * self._size - 2 * self.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting `aux`. It is NaN under sampling weights, which give no likelihood."""
        return self._criterion("aic", 2.0)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._criterion("bic", float(np.log(self.model.nobs)))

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

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.summary()["se"].round(3).tolist()
        [15.957, 0.014]
        """
        require_choice("interval", interval, ("wald", "profile"))
        require_probability(prob)
        model, df = self.model, self._uncertainty.df
        estimate, se = (np.ravel(np.asarray(part), "F") for part in (self.coef, self.se))
        table, margin = {"estimate": estimate, "se": se}, self._critical(prob) * se
        with np.errstate(all="ignore"):
            if model.is_flat:
                z = estimate / se
                tail = special.ndtr(-abs(z)) if df == np.inf else special.stdtr(df, -abs(z))
                table |= {"statistic": z, "p_value": 2 * tail}
            ends = (estimate - margin, estimate + margin) if interval == "wald" else self._profile(prob)
            table |= dict(zip(("lower", "upper"), ends))
            if exponentiate:
                model.require_ratios()
                table |= {column: np.exp(table[column]) for column in ("estimate", "lower", "upper")}
                table["se"] = se * table["estimate"]
        return pd.DataFrame(table, model.names)

    def _profile(self, prob: float) -> NDArray:
        model, family, uncertainty = self.model, self.model.family, self._uncertainty
        if uncertainty.kind == "robust" or uncertainty.root is None:
            raise BayesGLMError(
                "a profile interval rests on the likelihood and its curvature; for this fit use interval='wald'"
            )
        hold_aux = model.is_flat and (has_free_scale(family) or family.profile_holds_aux)
        drop = special.ndtri((1 + prob) / 2) ** 2 / 2 * uncertainty.inflation
        if (key := f"profile at {drop}") not in model.known:
            model.known[key] = profile_limits(model.problem("a profile interval"), drop, hold_aux)
        limits = model.known[key]
        if (lost := np.isnan(limits).any(0) & model.estimated).any():
            warn(
                f"the profile of {listing(np.array(model.names)[lost])} ends before it reaches its limit, as at the "
                "boundary of a link, so that limit is NaN; sample() gives an interval there"
            )
        return limits

    def residuals(self, kind: str = "deviance") -> pd.Series | pd.DataFrame:
        """The residuals of the rows used, as R defines them.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working"}
            With several outcomes, deviance residuals have no sign, and the others have a column for each outcome.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.residuals("response")[:2].round(1).tolist()
        [-95.5, -99.2]
        """
        require_choice("kind of residual", kind, RESIDUALS)
        model, index = self.model, self.model.table("residuals()").index
        values = residuals(model.observations(""), self._parameters, kind)
        return as_prediction(model, values, () if kind == "deviance" else model.family.means, index)

    def influence(self) -> pd.DataFrame:
        """Each row's ``leverage`` and ``cooks_distance``, as R's ``hatvalues`` and ``cooks.distance``.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> int(fit.influence()["cooks_distance"].idxmax())
        137
        """
        model, index = self.model, self.model.table("influence()").index
        dispersion = self._pearson_ratio if model.family.quadratic else self.dispersion
        values = influence(model.problem(""), model.observations(""), dispersion)
        return pd.DataFrame(values.T, index, ["leverage", "cooks_distance"])

    def anova(self) -> pd.DataFrame:
        """A test of each term that no interaction contains, as R's ``anova(small, large)`` without and with it.

        It is the F test where a dispersion is estimated, and otherwise the likelihood-ratio test. With robust standard
        errors it is the Wald test.

        Returns
        -------
        DataFrame
            ``df``, the ``deviance`` without the term, the ``statistic`` and its ``p_value``. The statistic is F if
            there is a column ``df_denominator``, and otherwise χ².

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("vote ~ selfLR + age", bg.datasets.load("anes96"), "bernoulli").fit()
        >>> fit.anova()["df"].to_dict()
        {'selfLR': 1, 'age': 1}
        """
        if not self.model.is_flat:
            raise BayesGLMError(
                'anova() tests maximum likelihood fits, so it needs priors="flat"; for posteriors use bg.compare()'
            )
        if self._figure("loglik") == np.inf:
            raise BayesGLMError("the fit is exact, so no residual is left to test a term against")
        model, data, terms = self.model, self.model.observations("anova()"), _removable_terms(self.model)
        with np.errstate(all="ignore"):
            return single_term_deletions(
                model, data, self._parameters, self._uncertainty, self.dispersion, self._goodness, terms
            )

    def _sections(self, *, prob: float = 0.95, **options: Any) -> tuple[list[str], pd.DataFrame, list[str]]:
        model, family, uncertainty = self.model, self.model.family, self._uncertainty
        statistic = "z" if uncertainty.df == np.inf else "t"
        headings = dict(zip(("statistic", "p_value", "lower", "upper"), (statistic, "p", *tails(prob))))
        table, lines = as_text(self.summary(prob=prob, **options)).rename(columns=headings), captions(options)
        for name, value in self.aux.items():
            if isinstance(value, float):
                lines.append(f"{name} {number(value)} (se {number(self.aux_se[name], 3)})")
            else:
                shown = value if value.ndim > 1 else pd.DataFrame({"estimate": value, "se": self.aux_se[name]})
                lines += [f"{name}:", *as_text(shown).to_string().splitlines()]
        # With cutpoints, a row counts once, as in MASS's polr.
        spare = model.nobs - self._size if family.aux.is_location else residual_df(family, model.nobs, self._rank)
        deviance, null = number(self.deviance, 6), number(self.null_deviance, 6)
        lines.append(f"deviance {deviance} on {spare:,.0f} degrees of freedom; null deviance {null}")
        if not self._why_no_likelihood:
            loglik, aic, bic = (number(figure, 6) for figure in (self.loglik, self.aic, self.bic))
            lines.append(f"log-likelihood {loglik}, AIC {aic}, BIC {bic}")
        if uncertainty.kind == "quasi":
            lines.append(f"dispersion {number(self.dispersion)}, by quasi-likelihood")
        elif family.has_dispersion:
            lines.append(f"dispersion {number(self.dispersion)}")
        if uncertainty.kind == "robust":
            clustering = f", in {uncertainty.clusters:,} clusters" if uncertainty.clusters else ""
            lines.append(f"standard errors are robust{clustering}")
        if not model.is_flat:
            intervals = "" if options.get("interval") == "profile" else " and intervals"
            lines.append(f"standard errors{intervals} are from the Laplace approximation")
        return heading(model), table, [*lines, *self._alerts]

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimates should know, such as that the data is over-dispersed."""
        model, notes = self.model, [note for note in (self._limit, self._unseen_note()) if note]
        # Robust errors, and those scaled by Pearson's dispersion, allow for the scatter already.
        if notes or self._uncertainty.kind != "model" or self._scale_df < np.inf or not may_be_overdispersed(model):
            return notes
        return overdispersion(model, self._parameters, self._figure("pearson"))

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no rows of a Dask frame, so what needs them is computed first."""
        if self.model.data is not None and self.model.data.table is None:
            self._figures.update({name: self._figure(name) for name in FIGURES})
            self.model.known["signature"] = self.model.signature
        return self.__dict__

    def _unseen_note(self) -> str:
        if self._uncertainty.unseen is None:
            return ""
        names = np.array(self.model.names)[np.isnan(np.ravel(self.se, "F")) & self.model.estimated]
        return f"no standard error for {listing(names, 6)}: {self._uncertainty.why_unseen}" if len(names) else ""


def _removable_terms(model: Trained) -> dict[str, list[int]]:
    """The columns of each term that no interaction contains, the intercept aside."""
    predictors = model.spec.predictors
    if isinstance(predictors, MatrixPredictors):
        variables = set(variables_of(model))
        return {name: [j] for j, name in enumerate(model.columns) if name in variables}
    factors = {name: set(term) for name, term in predictors.terms_by_name.items()}
    return {
        name: columns
        for name, columns in predictors.columns_of_term.items()
        if factors.get(name) and not any(factors[name] < other for other in factors.values())
    }
