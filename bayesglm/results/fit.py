"""The result of `GLM.fit`: its tables, tests and printing."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayesglm.classical.nested import Deletion, Test, independent, single_term_deletions, tabulate, term_test, wald_test
from bayesglm.classical.residuals import influence, leverages
from bayesglm.classical.submodels import profile_limits
from bayesglm.classical.uncertainty import has_free_scale, holds_aux
from bayesglm.errors import BayesGLMError, listing, require_choice, warn
from bayesglm.results.contrast import Combination
from bayesglm.results.goodness import Goodness
from bayesglm.results.groups import describe_groups
from bayesglm.results.multiplicity import critical_value, two_sided
from bayesglm.results.nesting import removable_terms
from bayesglm.results.notes import boundaries, few_levels, small_bases
from bayesglm.results.summary import require_probability
from bayesglm.results.wording import as_text, captions, describe_ridges, heading, in_blocks, table_lines, tails


class BaseFit(Goodness):
    """The numbers of a `Fit`."""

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
                table |= {"statistic": z, "p_value": two_sided(z, df)}
            ends = (estimate - margin, estimate + margin) if interval == "wald" else self._profile(prob)
            table |= dict(zip(("lower", "upper"), ends))
            if exponentiate:
                model.require_ratios()
                table |= {column: np.exp(table[column]) for column in ("estimate", "lower", "upper")}
                table["se"] = se * table["estimate"]
        return pd.DataFrame(table, np.array(model.names, object)[model.is_listed].tolist())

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
        unbounded = np.flatnonzero(np.isin(model.names, model.dropped.unbounded)) % model.layout.columns
        if untested := [name for name, columns in terms.items() if np.isin(columns, unbounded).any()]:
            warn(f"there is no test of {listing(untested)}: the rows that tell most of it were left out for separation")
            terms = {name: columns for name, columns in terms.items() if name not in untested}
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
        is_list = isinstance(combinations, Iterable) and not isinstance(combinations, str | Mapping)
        listed = cast(list[Combination], list(combinations) if is_list else [combinations])
        if not listed:
            raise BayesGLMError("test() takes a list of combinations of the coefficients, such as ['a', 'b - c']")
        weights, coef = np.array([self._weights(own) for own in listed]), self.model.layout.coef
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
        model, uncertainty = self.model, self._uncertainty
        statistic = "z" if uncertainty.df == np.inf and uncertainty.covariance_slopes is None else "t"
        headings = dict(zip(("statistic", "p_value", "lower", "upper"), (statistic, "p", *tails(prob))))
        table, lines = as_text(self.summary(prob=prob, **options)).rename(columns=headings), captions(options)
        if model.spec.smooths:
            lines += table_lines(
                self.smooths.rename(columns={"statistic": "chi2" if uncertainty.df == np.inf else "F"})
            )
        lines += [*describe_groups(self.groups), *describe_ridges(model, self._parameters)]
        lines += [*self._aux_lines(), *self._goodness_lines()]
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
        model, uncertainty, notes = self.model, self._uncertainty, self._warnings + self._scatter_notes()
        notes += small_bases(model, self._smoothness) if self._smoothness else []
        notes += boundaries(model, self._parameters)
        return notes + few_levels(model) if uncertainty.covariance_slopes is None else notes

    @property
    def _warnings(self) -> list[str]:
        """The notes that cannot wait until the fit is printed."""
        doubt = self._integration.doubt if self._integration else ""
        notes = self.model.dropped.note, self._limit, doubt, self._uncertainty.doubt, self._unseen_note()
        return [note for note in notes if note]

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
