"""How well a fit matches its rows: the likelihood, the deviance, and the criteria made from them."""

from contextlib import suppress
from functools import partial

import numpy as np

from bayesglm.classical.quasi import require_likelihood
from bayesglm.classical.residuals import conditional_total
from bayesglm.classical.submodels import Refit, goodness, maximum_loglik, refit
from bayesglm.classical.uncertainty import (
    has_dispersion,
    has_free_scale,
    held_parameters,
    holds_aux,
    pearson,
    precision,
    residual_df,
)
from bayesglm.errors import BayesGLMError, SeparationError
from bayesglm.families.kinship import inflated_family
from bayesglm.results.estimates import Estimates
from bayesglm.results.notes import as_one, count_zeros, excess_zeros, may_be_overdispersed, overdispersion
from bayesglm.results.wording import criterion_name, number

FIGURES = ("loglik", "deviance", "null_deviance", "pearson")
ZEROS = ("zeros", "expected_zeros", "variance_of_zeros")


class Goodness(Estimates):
    def _all_figures(self) -> dict[str, float]:
        """What needs the rows, for a copy that will not have them."""
        without_groups = FIGURES if self.model.family.plain else ("loglik",)
        for name in ("pearson",) if self.model.spec.groups else without_groups:
            self._figure(name)
        self._scatter_notes()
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
                self._figures[name] = conditional_total(pearson, data, self._parameters)
            elif name in ZEROS:
                self._figures.update(zip(ZEROS, conditional_total(count_zeros, data, self._parameters).tolist()))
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
        if not self.model.family.quadratic or self.model.family.width > 1 or holds_aux(self.model):
            return self._smoothness.loglik
        if self._limit:  # a ridge that interpolates leaves no residual to have a density
            return np.nan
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

    def _scatter_notes(self) -> list[str]:
        """Robust errors, and those scaled by Pearson's dispersion, allow for the scatter already."""
        model, uncertainty, notes = self.model, self._uncertainty, []
        is_settled = not ((self._limit and model.family.plain) or (self._integration and self._integration.doubt))
        if uncertainty.kind == "model" and uncertainty.df == np.inf and is_settled:
            if may_be_overdispersed(model):
                notes += overdispersion(model, self._parameters, self._figure("pearson"))
            if inflated_family(model.family) and (model.data or "zeros" in self._figures):
                notes += excess_zeros(model, *map(self._figure, ZEROS))
        return as_one(notes)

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

    def _goodness_lines(self) -> list[str]:
        lines, family, integration = [], self.model.family, self._integration
        if not self._why_no_deviance:
            # With cutpoints, a row counts once, as in MASS's polr.
            spare = self.model.nobs - self._size if family.aux.is_location else self._spare
            deviance, null = number(self.deviance, 6), number(self.null_deviance, 6)
            df = f"{spare:,.1f}".removesuffix(".0")
            lines.append(f"deviance {deviance} on {df} degrees of freedom; null deviance {null}")
        if not self._why_no_likelihood:
            loglik, aic, bic = (number(figure, 6) for figure in (self.loglik, self.aic, self.bic))
            criterion = f" ({criterion_name(integration)})" if integration else ""
            if self._smoothness and integration:
                lines.append(f"marginal log-likelihood {number(integration.loglik, 6)}{criterion}")
                criterion = f" (conditional, with {self._smoothness.edf:.2f} effective degrees of freedom)"
            lines.append(f"log-likelihood {loglik}{criterion}, AIC {aic}, BIC {bic}")
        if self._uncertainty.kind == "quasi":
            lines.append(f"dispersion {number(self.dispersion)}, by quasi-likelihood")
        elif has_dispersion(family) and integration is None:
            lines.append(f"dispersion {number(self.dispersion)}")
        return lines
