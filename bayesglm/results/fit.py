"""The result of `GLM.fit`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.nested import Deletion, Test, independent, single_term_deletions, tabulate, term_test, wald_test
from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.residuals import conditional_rows, influence, leverages, residuals
from bayesglm.classical.smooths import SmoothFit, Smoothness
from bayesglm.classical.submodels import Refit, goodness, maximum_loglik, profile_limits, refit
from bayesglm.classical.uncertainty import (
    Uncertainty,
    has_dispersion,
    has_free_scale,
    held_parameters,
    holds_aux,
    pearson,
    precision,
    residual_df,
)
from bayesglm.errors import BayesGLMError, SeparationError, listing, require_choice, warn
from bayesglm.families.auxiliary import Auxiliary
from bayesglm.linalg.root import Root
from bayesglm.marginal.estimate import Integration
from bayesglm.optimize.problem import INFINITE_LOG
from bayesglm.results.contrast import contrast_weights
from bayesglm.results.groups import describe_groups
from bayesglm.results.labelling import as_prediction
from bayesglm.results.nesting import removable_terms
from bayesglm.results.notes import (
    boundaries,
    count_zeros,
    excess_zeros,
    few_levels,
    inflated_family,
    may_be_overdispersed,
    overdispersion,
    small_bases,
)
from bayesglm.results.summary import require_probability
from bayesglm.results.trained import Trained
from bayesglm.results.wald import SLOPE_STEP, WaldResult, critical_value
from bayesglm.results.wording import (
    as_text,
    captions,
    criterion_name,
    describe_ridges,
    heading,
    in_blocks,
    number,
    table_lines,
    tails,
)

Combination = str | Mapping[str, float]

FIGURES = ("loglik", "deviance", "null_deviance", "pearson")
ZEROS = ("zeros", "expected_zeros", "variance_of_zeros")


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
    _adaptive: bool = True  # whether the number of nodes was left to the fit
    _smoothness: Smoothness | None = None  # of a model with smooths or a ridge

    @cached_property
    def _shown(self) -> NDArray:
        """Which coefficients are not those of a smooth's basis."""
        return np.tile(~self.model.spec.is_basis, self.model.family.mean_width)

    @cached_property
    def _lost(self) -> NDArray:
        """Which coefficients belong to a parameter that is at its limit in every row."""
        if not (self._limit and self.model.family.parts):
            return np.zeros(len(self.model.names), bool)
        return self._root[self.model.layout.coef].variances == 0

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The coefficients: a Series, or a frame with a column for each outcome. A collinear column's is NaN."""
        coef = self._parameters[self.model.layout.coef]
        limits = np.where(abs(coef) > INFINITE_LOG / 3, np.copysign(np.inf, coef), np.nan)
        return self.model.labelled(np.where(self._lost, limits, coef), "coef")

    @property
    def se(self) -> pd.Series | pd.DataFrame:
        """The standard errors of `coef`."""
        variances = self._variances(lambda root: root.variances)[self.model.layout.coef]
        return self.model.labelled(np.where(self._lost, np.nan, np.sqrt(variances)), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of `coef`."""
        names, root = np.array(self.model.names)[self._shown], self._root[np.flatnonzero(self._shown)]
        known = np.isfinite(np.ravel(self.se, "F"))
        covariance = root.apply(root.transposed(np.eye(len(names))).T)
        return pd.DataFrame(np.where(known & known[:, None], covariance, np.nan), names.tolist(), names.tolist())

    @property
    def smooths(self) -> pd.DataFrame:
        """A row for each smooth: its effective degrees of freedom, ``edf``, and a test that it is zero everywhere.

        The test is Wood's, as in mgcv's summary. Its ``statistic`` is F if a dispersion is estimated, and otherwise χ².
        Under priors that are not flat there is no test.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ s(income)", bg.datasets.load("engel")).fit()
        >>> fit.smooths.columns.tolist()
        ['edf', 'statistic', 'p_value']
        """
        records = [(own.edf, own.test.statistic, own.test.p_value) for own in self._smooth_fits.values()]
        table = pd.DataFrame(records, list(self._smooth_fits), ["edf", "statistic", "p_value"], float)
        return table if self.model.is_flat else table[["edf"]]

    @property
    def _smooth_fits(self) -> dict[str, SmoothFit]:
        names = (smooth.name for smooth in self.model.spec.smooths)
        return dict(zip(names, self._smoothness.smooths)) if self._smoothness else {}

    def _at_limit(self, place: slice) -> bool:
        """Whether a member of `aux` is, which a value near `INFINITE_LOG` stands for. A sigma of zero has half that."""
        return bool(self._limit) and (self.model.family.plain or abs(self._aux[place][0]) > INFINITE_LOG / 3)

    @property
    def aux(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The family's constant parameters, on their natural scale, at the joint maximum, or that of REML."""
        found = {}
        for member, place in self.model.family.aux.each():
            a, at_limit = self._aux[place], self._at_limit(place)
            value = member.natural(member.values(a * np.inf if at_limit and not member.dims else a))
            found[member.name] = member.labelled(0 * value if at_limit and member.dims else value)
        return found

    @property
    def aux_se(self) -> dict[str, float | pd.Series | pd.DataFrame]:
        """The standard errors of `aux`."""

        def variances(member: Auxiliary, place: slice, root: Root) -> NDArray:
            steps = SLOPE_STEP * root[self.model.layout.aux][place].dense()
            up, down = (member.natural(member.values(self._aux[place, None] + sign * steps)) for sign in (1, -1))
            return (((up - down) / (2 * SLOPE_STEP)) ** 2).sum(0)

        found = {}
        for member, place in self.model.family.aux.each():
            se = np.sqrt(self._variances(partial(variances, member, place)))
            is_stuck = self._limit and not se.any() and member.name not in held_parameters(self.model)
            found[member.name] = member.labelled(se * np.nan if self._at_limit(place) or is_stuck else se)
        return found

    # ---- goodness of fit

    def _all_figures(self) -> dict[str, float]:
        """What needs the rows, for a copy that will not have them."""
        for name in FIGURES if not self._why_no_deviance else ("pearson",) if self._integration else ("loglik",):
            self._figure(name)
        _ = self.notes
        with suppress(BayesGLMError):  # compare() will say why
            if self._integration:
                self._maximum_loglik()
        return self._figures

    def _figure(self, name: str) -> float:
        if name not in self._figures:
            data, family = self.model.observations(name), self.model.family
            if name == "null_deviance":
                self._figures[name] = self._null_deviance()
            elif name == "pearson":
                rows = conditional_rows(data, self._parameters)
                self._figures[name] = rows.reduce(partial(pearson, family, self._parameters))
            elif name in ZEROS:
                rows = conditional_rows(data, self._parameters)
                self._figures.update(zip(ZEROS, rows.reduce(partial(count_zeros, family, self._parameters)).tolist()))
            elif self._limit and not family.discrete and (family.plain or self._uncertainty.root is None):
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
        """The log-likelihood at the estimate, constants included.

        With group effects it is the marginal one, and under REML the restricted one, as in lme4. With smooths or a
        ridge it is that given all the coefficients and effects, as in mgcv.
        """
        require_likelihood(self._why_no_likelihood, "loglik")
        if self._smoothness is None:
            return self._integration.loglik if self._integration else self._figure("loglik")
        if not self.model.family.quadratic or self.model.family.width > 1 or holds_aux(self.model) or self._limit:
            return self._smoothness.loglik
        # At the sigma of ML and not of REML, so that a straight smooth has the log-likelihood of the line
        ratio = self._figure("pearson") * precision(self.model.layout, self._parameters) / self.model.nobs
        return float(self._smoothness.loglik + self.model.nobs / 2 * (ratio - 1 - np.log(ratio)))

    def _maximum_loglik(self, nodes: int | None = None) -> float:
        """That of ML, with the fit's own nodes unless others are given."""
        own = self._integration
        if own is None or self._smoothness or not (own.reml or nodes not in (None, own.nodes)):
            return self.loglik
        if (name := f"loglik with {nodes} nodes" if nodes else "ml_loglik") not in self._figures:
            data = self.model.observations("compare()")
            self._figures[name] = maximum_loglik(data, self.model.problem(""), nodes or 0)
        return self._figures[name]

    def _refuse_groups(self, what: str, why: str) -> None:
        if self.model.spec.groups:
            raise BayesGLMError(f"a model with group effects has no {what}, since {why}")

    @property
    def _why_no_deviance(self) -> str:
        if self.model.spec.groups:
            return (
                "a model with group effects has no {}, since no saturated model compares with its marginal likelihood"
            )
        return "" if self.model.family.plain else "this model has no {}, since only a plain GLM has one saturated model"

    def _deviance(self, name: str) -> float:
        if why := self._why_no_deviance:
            raise BayesGLMError(f"{why.format(name.replace('_', ' '))}; use loglik, or compare() with a smaller model")
        return self._figure(name)

    @property
    def deviance(self) -> float:
        """The unscaled residual deviance. A model with group effects has none, nor has one that is no plain GLM."""
        return self._deviance("deviance")

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self._deviance("null_deviance")

    def _goodness(self, loglik: float) -> Refit:
        variances = self._integration.variances if self._integration else 0
        effects = sum(group.columns for group in self.model.layout.groups)
        return Refit(loglik, np.nan if self._why_no_deviance else self.deviance, self._rank, variances, effects)

    @property
    def _size(self) -> float:
        """The number of parameters that were estimated, or with smooths their effective number."""
        family, held = self.model.family, held_parameters(self.model)
        aux = sum(member.size for member, _ in family.aux.each() if member.name not in held)
        if self._smoothness:
            return self._smoothness.edf + aux
        return self._rank * family.mean_width + aux + (self._integration.variances if self._integration else 0)

    @property
    def _pearson_ratio(self) -> float:
        return self._figure("pearson") / self._spare if self._spare > 0 else np.nan

    @property
    def _spare(self) -> float:
        """The residual degrees of freedom."""
        used = self._smoothness.edf / self.model.family.mean_width if self._smoothness else self._rank
        return residual_df(self.model.family, self.model.nobs, used)

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom where the dispersion is estimated, and otherwise 1.

        With group effects, or a `Fixed` prior, it is the dispersion that `aux` gives, such as the square of sigma. It
        is NaN for a model that is no plain GLM, whose `aux` or formulas give its spread.
        """
        if not (model := self.model).family.plain:
            return np.nan
        by_pearson = has_dispersion(model.family) and not (self._integration or holds_aux(model))
        if by_pearson or self._uncertainty.kind == "quasi":
            return self._pearson_ratio
        return float(1 / precision(model.layout, self._parameters))

    def _criterion(self, name: str, penalty: float) -> float:
        require_likelihood(self._why_no_likelihood, name)
        return np.nan if "sampling_weights" in self.model.spec.plan.roles else penalty * self._size - 2 * self.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, from `loglik`, counting `aux` and the groups' variances, or with smooths the edf.

        Sampling weights make it NaN.
        """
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
            there is no statistic or p value. A linear model with group effects has Satterthwaite's ``df`` too.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.summary()["se"].round(3).tolist()
        [15.957, 0.014]
        """
        require_choice("interval", interval, ("wald", "profile"))
        require_probability(prob)
        model, uncertainty = self.model, self._uncertainty
        estimate, se = (np.ravel(np.asarray(part), "F") for part in (self.coef, self.se))
        table, df = {"estimate": estimate, "se": se}, np.array(uncertainty.df)
        if uncertainty.covariance_slopes is not None:
            table["df"] = df = np.where(model.estimated, uncertainty.df_of(np.eye(len(estimate))), np.nan)
        with np.errstate(all="ignore"):
            margin = critical_value(df, prob) * se
            if model.is_flat:
                z = estimate / se
                tail = np.where(df == np.inf, special.ndtr(-abs(z)), special.stdtr(df, -abs(z)))
                table |= {"statistic": z, "p_value": 2 * tail}
            ends = (estimate - margin, estimate + margin) if interval == "wald" else self._profile(prob)
            table |= dict(zip(("lower", "upper"), ends))
            if exponentiate:
                model.require_ratios()
                table |= {column: np.exp(table[column]) for column in ("estimate", "lower", "upper")}
                table["se"] = se * table["estimate"]
        return pd.DataFrame(table, np.array(model.names, object)[self._shown].tolist())

    def _profile(self, prob: float) -> NDArray:
        model, family, uncertainty = self.model, self.model.family, self._uncertainty
        self._refuse_groups("profile interval", "each step would be a new fit; use interval='wald', or sample()")
        if self._smoothness:
            raise BayesGLMError("a learned scale leaves no likelihood to profile; use interval='wald', or sample()")
        if uncertainty.kind == "robust" or uncertainty.root is None:
            raise BayesGLMError(
                "a profile interval rests on the likelihood and its curvature; for this fit use interval='wald'"
            )
        hold_aux = model.is_flat and family.plain and (has_free_scale(family) or family.profile_holds_aux)
        drop = special.ndtri((1 + prob) / 2) ** 2 / 2 * uncertainty.inflation
        if (key := f"profile at {drop}") not in model.known:
            model.known[key] = profile_limits(model.problem("a profile interval"), drop, hold_aux)
        limits = model.known[key]
        if (lost := np.isnan(limits).any(0) & model.estimated & ~self._lost).any():
            warn(
                f"the profile of {listing(np.array(model.names)[lost])} ends before it reaches its limit, as at the "
                "boundary of a link, so that limit is NaN; sample() gives an interval there"
            )
        return np.where(model.estimated, limits, np.nan)

    def residuals(self, kind: str | None = None) -> pd.Series | pd.DataFrame:
        """The residuals of the rows used, as R defines them. Each level's effects are at their estimate, as in lme4.

        Parameters
        ----------
        kind : {"deviance", "pearson", "quantile", "response", "working"}
            By default ``"deviance"`` for a plain GLM, and otherwise ``"quantile"``. Those are standard normal if the
            model is right; within a count or a censored range they are drawn at random, with a fixed seed.
            With several outcomes, deviance residuals have no sign, and the others have a column for each outcome.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> fit.residuals("response")[:2].round(1).tolist()
        [-95.5, -99.2]
        """
        model, index = self.model, self.model.table("residuals()").index
        values = residuals(model.observations(""), self._parameters, kind)
        return as_prediction(model, values, () if kind in (None, "deviance") else model.family.means, index)

    def influence(self) -> pd.DataFrame:
        """Each row's ``leverage`` and ``cooks_distance``, as R's ``hatvalues`` and ``cooks.distance``.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("foodexp ~ income", bg.datasets.load("engel")).fit()
        >>> int(fit.influence()["cooks_distance"].idxmax())
        137
        """
        self._refuse_groups("influence()", "a row moves the variances too; use residuals(), or a posterior's loo()")
        model, index = self.model, self.model.table("influence()").index
        if self._smoothness:  # with the smoothness held, as in mgcv
            values = leverages(model.observations(""), model.layout, self._parameters, self._root, self._smoothness.edf)
        else:
            dispersion = self._pearson_ratio if model.family.quadratic and not holds_aux(model) else self.dispersion
            values = influence(model.problem(""), model.observations(""), dispersion if model.family.plain else 1.0)
        return pd.DataFrame(values.T, index, ["leverage", "cooks_distance"])

    def anova(self) -> pd.DataFrame:
        """A test of each term that no interaction contains, as R's ``anova(small, large)`` without and with it.

        It is the F test where a dispersion is estimated, and otherwise the likelihood-ratio test. With robust standard
        errors it is the Wald test. A linear model with group effects has Satterthwaite's F, as lmerTest gives. With
        smooths, the other terms have Wald tests, and each smooth has the test of `smooths`.

        Returns
        -------
        DataFrame
            ``df``, the ``deviance`` without the term, the ``statistic`` and its ``p_value``. The statistic is F if
            there is a column ``df_denominator``, and otherwise χ². Only a plain GLM has the deviance.

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("vote ~ selfLR + age", bg.datasets.load("anes96"), "bernoulli").fit()
        >>> fit.anova()["df"].to_dict()
        {'selfLR': 1, 'age': 1}
        """
        self._require_tests("anova()")
        model, integration, terms = self.model, self._integration, removable_terms(self.model)
        by_wald = partial(term_test, model, self._parameters, self._uncertainty)
        if self._smoothness or (self._uncertainty.kind == "robust" and self._why_no_deviance):
            smooths = {name: own.test for name, own in self._smooth_fits.items()}
            return single_term_deletions(by_wald, terms, smooths).drop(columns="deviance")
        if (loglik := self.loglik if integration else self._figure("loglik")) == np.inf:
            raise BayesGLMError("the fit is exact, so no residual is left to test a term against")
        data = model.observations("anova()")
        deletion = Deletion(model, data, self._parameters, self._uncertainty, self._goodness(loglik))
        with np.errstate(all="ignore"):
            if not self._why_no_deviance:
                return single_term_deletions(partial(deletion.plain, self.dispersion), terms)
            without = partial(deletion.by_likelihood, model.problem("").prior, integration.nodes if integration else 0)
            return single_term_deletions(without, terms).drop(columns="deviance")

    def test(self, combinations: Combination | Sequence[Combination]) -> pd.DataFrame:
        """The Wald test that several linear combinations of the coefficients are all zero, with the fit's own errors.

        Parameters
        ----------
        combinations : list of str or dict
            Each as for `contrast`. One that the others imply is not counted.

        Returns
        -------
        DataFrame
            One row, with ``statistic``, ``df`` and ``p_value``. The statistic is F if there is a column
            ``df_denominator``, and otherwise χ².

        Examples
        --------
        >>> import bayesglm as bg
        >>> fit = bg.GLM("vote ~ selfLR + age + educ", bg.datasets.load("anes96"), "bernoulli").fit()
        >>> fit.test(["age", "educ"])["df"].item()
        2
        """
        self._require_tests("test()")
        listed = list(combinations) if isinstance(combinations, list | tuple | pd.Index) else [combinations]
        if not listed:
            raise BayesGLMError("test() takes a list of combinations of the coefficients, such as ['a', 'b - c']")
        weights, coef = np.array([contrast_weights(own, self.model) for own in listed]), self.model.layout.coef
        test = Test.of(np.nan, len(weights), self._uncertainty.df)
        if np.isfinite(weights).all():
            sds = np.sqrt(np.nan_to_num(self._root[coef].variances))
            if not len(weights := independent(weights, np.where(sds > 0, sds, 1.0))):
                raise BayesGLMError("every combination is zero whatever the coefficients, so there is nothing to test")
            try:
                test = wald_test(self._uncertainty, self._parameters[coef], weights)
            except BayesGLMError as cause:
                warn(f"there is no test: {cause}")
        return tabulate({", ".join(map(str, listed)): test._asdict()}, list(Test._fields))

    def _require_tests(self, what: str) -> None:
        if not self.model.is_flat:
            raise BayesGLMError(
                f'{what} tests maximum likelihood fits, so it needs priors="flat"; for posteriors use bg.compare()'
            )

    def _sections(self, *, prob: float = 0.95, **options: Any) -> tuple[list[str], pd.DataFrame, list[str]]:
        model, family, uncertainty = self.model, self.model.family, self._uncertainty
        statistic = "z" if uncertainty.df == np.inf and uncertainty.covariance_slopes is None else "t"
        headings = dict(zip(("statistic", "p_value", "lower", "upper"), (statistic, "p", *tails(prob))))
        table, lines = as_text(self.summary(prob=prob, **options)).rename(columns=headings), captions(options)
        if model.spec.smooths:
            lines += table_lines(
                self.smooths.rename(columns={"statistic": "chi2" if uncertainty.df == np.inf else "F"})
            )
        lines += [*describe_groups(self.groups), *describe_ridges(model, self._parameters)]
        for name, value in self.aux.items():
            if isinstance(value, float):
                remark = (
                    "at its limit"
                    if self._limit and np.isnan(self.aux_se[name])
                    else f"se {number(self.aux_se[name], 3)}"
                )
                remark = "fixed" if name in held_parameters(model) else remark
                lines.append(f"{name} {number(value)} ({remark})")
            else:
                shown = value if value.ndim > 1 else pd.DataFrame({"estimate": value, "se": self.aux_se[name]})
                lines += [f"{name}:", *as_text(shown).to_string().splitlines()]
        if not self._why_no_deviance:
            # With cutpoints, a row counts once, as in MASS's polr.
            spare = model.nobs - self._size if family.aux.is_location else self._spare
            deviance, null = number(self.deviance, 6), number(self.null_deviance, 6)
            lines.append(
                f"deviance {deviance} on {spare:,.{int(spare % 1 > 0)}f} degrees of freedom; null deviance {null}"
            )
        if not self._why_no_likelihood:
            loglik, aic, bic = (number(figure, 6) for figure in (self.loglik, self.aic, self.bic))
            criterion = f" ({criterion_name(self._integration)})" if self._integration else ""
            if self._smoothness and self._integration:
                lines.append(f"criterion {number(self._integration.loglik, 6)}{criterion}")
                criterion = f" (conditional, with {self._smoothness.edf:.2f} effective degrees of freedom)"
            lines.append(f"log-likelihood {loglik}{criterion}, AIC {aic}, BIC {bic}")
        if uncertainty.kind == "quasi":
            lines.append(f"dispersion {number(self.dispersion)}, by quasi-likelihood")
        elif has_dispersion(family) and self._integration is None:
            lines.append(f"dispersion {number(self.dispersion)}")
        if uncertainty.kind == "robust":
            clustering = f", in {uncertainty.clusters:,} clusters" if uncertainty.clusters else ""
            lines.append(f"standard errors are {uncertainty.sandwich or f'robust{clustering}'}")
        if not model.is_flat:
            intervals = "" if options.get("interval") == "profile" else " and intervals"
            lines.append(f"standard errors{intervals} are from the Laplace approximation")
        return heading(model), in_blocks(table, model), [*lines, *self._alerts]

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimates should know, such as that the data is over-dispersed."""
        model, uncertainty, notes = self.model, self._uncertainty, self._warnings
        # Robust errors, and those scaled by Pearson's dispersion, allow for the scatter already.
        if uncertainty.kind == "model" and uncertainty.df == np.inf and uncertainty.root is not None:
            if not notes and may_be_overdispersed(model):
                notes = overdispersion(model, self._parameters, self._figure("pearson"))
            if inflated_family(model) and (model.data or "zeros" in self._figures):
                notes += excess_zeros(model, *map(self._figure, ZEROS))
        notes += small_bases(model, self._smoothness) if self._smoothness else []
        notes += boundaries(model, self._parameters)
        return notes + few_levels(model) if uncertainty.covariance_slopes is None else notes

    @property
    def _warnings(self) -> list[str]:
        """The notes that cannot wait until the fit is printed."""
        doubt = self._integration.doubt if self._integration else ""
        return [
            note
            for note in (self.model.dropped.note, self._limit, doubt, self._uncertainty.doubt, self._unseen_note())
            if note
        ]

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no rows of a Dask frame, so what needs them is computed first."""
        if self.model.data is not None and self.model.data.table is None:
            self._all_figures()
            self.model.known.update(signature=self.model.signature, support=self.model.support)
        return self.__dict__

    def _unseen_note(self) -> str:
        if self._uncertainty.unseen is None:
            return ""
        names = np.array(self.model.names)[np.isnan(np.ravel(self.se, "F")) & self.model.estimated & ~self._lost]
        return f"no standard error for {listing(names, 6)}: {self._uncertainty.why_unseen}" if len(names) else ""
