import pytest

from bayesglm.families import get
from bayesglm.families.kinship import inflated_family, members_at_limits, wider_family
from bayesglm.families.limited import restrict
from bayesglm.families.parts import Distributional
from bayesglm.families.poisson import Poisson


@pytest.mark.parametrize(
    ("small", "large", "members"),
    [
        ("poisson", "poisson", set()),
        ("poisson", "zero_inflated_negative_binomial", {"zero", "theta"}),
        ("hurdle_poisson", "hurdle_negative_binomial", {"theta"}),
        ("poisson", "hurdle_poisson", None),
        ("student_t", "normal", None),
    ],
)
def test_limits(small, large, members):
    assert members_at_limits(get(small), get(large)) == members


def test_a_formula_or_a_limit_keeps_the_kin_that_can_take_it():
    in_parts, censored = Distributional(get("negative_binomial"), ["theta"]), restrict(get("poisson"), {"event": None})
    assert inflated_family(in_parts) == "zero_inflated_negative_binomial"
    assert members_at_limits(get("poisson"), in_parts) is None
    assert (wider_family(censored), inflated_family(censored)) == ("negative_binomial", "")


def test_a_name_makes_no_kin():
    class Own(Poisson): ...

    assert wider_family(Own()) == inflated_family(Own()) == ""
    assert members_at_limits(Own(), get("poisson")) is None
