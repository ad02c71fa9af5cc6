"""The priors of models in parts, of smooths and of shrinkage."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesglm as bg
from bayesglm.priors import Beta, Fixed, Horseshoe, Normal, Ridge
from bayesglm.priors.distributions import log_density

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(120, 4)), columns=list("xzuv"))
DATA["y"] = np.sin(DATA.x) + np.exp(DATA.z / 3) * RNG.normal(size=120)
DATA["k"] = RNG.negative_binomial(3, 0.4, 120) * (RNG.random(120) < 0.7)


def line_of(model, key):
    (line,) = (line for line in repr(model).splitlines() if line.strip().startswith(key + " "))
    return line


def test_beta_is_scipys_density_on_the_logit_scale():
    logit = np.linspace(-30, 8, 20)
    share = special.expit(logit)
    expected = stats.beta(2.5, 4).logpdf(share) + np.log(share * (1 - share)) + special.betaln(2.5, 4)
    value, slope, curvature = log_density(Beta(2.5, 4)._shape(), logit)
    assert value == pytest.approx(expected)
    assert slope == pytest.approx(2.5 - 6.5 * share)
    assert curvature == pytest.approx(6.5 * share * (1 - share))


@pytest.mark.parametrize(
    ("formula", "options", "key"),
    [
        ("y ~ x", {"family": "student_t"}, "nu"),
        ("k ~ x", {"family": "zero_inflated_poisson"}, "zero"),
        ("k ~ x", {"family": "hurdle_negative_binomial"}, "theta"),
        ("k ~ x", {"family": "tweedie"}, "power"),
        (["k ~ x", "zero ~ z"], {"family": "zero_inflated_poisson"}, "zero_z"),
        (["k ~ x", "theta ~ z"], {"family": "negative_binomial"}, "theta_z"),
        ("y ~ x", {"truncated": (-10, None)}, "x"),
        (["y ~ x", "sigma ~ z"], {"truncated": (-10, 10)}, "sigma_z"),
        ("y ~ s(x)", {}, "sd_s(x)"),
    ],
)
def test_where_the_likelihood_levels_off_only_a_posterior_has_a_proper_default(formula, options, key):
    model = bg.GLM(formula, DATA, **options)
    assert "flat for fit(), " in line_of(model, key)
    assert model._prior.is_flat


def test_a_distribution_for_the_rest_covers_only_the_mean():
    model = bg.GLM(["y ~ x", "sigma ~ z"], DATA, priors={"*": Normal(0, 3)})
    assert "Normal" in line_of(model, "x")
    assert line_of(model, "sigma_z").endswith("flat")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("formula", "priors"),
    [(["y ~ x + u", "sigma ~ z"], "weak"), ("y ~ s(x) + u", "weak"), ("y ~ x + z + u + v", {"*": Ridge()})],
)
def test_predictions_do_not_depend_on_units_or_origins(formula, priors, seed):
    rng = np.random.default_rng(seed)
    factor, moved = 10 ** rng.uniform(-3, 3), DATA[list("xzuv")] * 10 ** rng.uniform(-3, 3, 4) + rng.normal(0, 30, 4)
    fit, other = (bg.GLM(formula, data, priors=priors).fit() for data in (DATA, moved.assign(y=DATA.y * factor)))
    assert other.predict().to_numpy() / factor == pytest.approx(fit.predict().to_numpy(), abs=1e-3)


def test_each_key_learns_its_own_scale():
    model = bg.GLM("y ~ s(x) + poly(z, 3) + u + v", DATA, priors={"poly(z, 3)": Ridge(), "*": Horseshoe(1)})
    assert dict(model._data.spec.scales) == {
        "sd_smooth": ("s(x)",),
        "sd_ridge": ("poly(z, 3)",),
        "horseshoe_global": ("*",),
        "horseshoe_slab": ("*",),
        "horseshoe_local": ("u", "v"),
    }


def test_one_of_several_parameters_can_be_held():
    """With one degree of freedom, Student's t is Cauchy's distribution."""
    fit = bg.GLM("y ~ 1", DATA, "student_t", priors={"nu": Fixed(1)}).fit()
    assert (fit.coef["Intercept"], fit.aux["sigma"]) == pytest.approx(stats.cauchy.fit(DATA.y), abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "priors", "cause"),
    [
        ("k ~ x", "zero_inflated_poisson", {"zero": Normal(0, 1)}, "Beta or Fixed"),
        ("k ~ x", "tweedie", {"power": Fixed(2)}, "strictly between 1 and 2"),
        ("y ~ x", "normal", {"x": Beta(1, 1)}, "for a probability"),
        ("y ~ x", "normal", {"sigma": Ridge()}, "for coefficients"),
        ("y ~ x + z", "normal", {"*": Horseshoe(2)}, "too many of the 2"),
        ("y ~ s(x)", "normal", {"sd_s(x)": Fixed(1)}, "not for 'sd_s"),
        ("y ~ s(x)", "normal", {"s(x)[1]": Normal(0, 1)}, "not in the model"),
    ],
)
def test_refusals(formula, family, priors, cause):
    with pytest.raises(bg.BayesGLMError, match=cause):
        bg.GLM(formula, DATA, family, priors=priors)
