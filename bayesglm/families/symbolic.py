"""PyMC's distributions for the wrappers, made from their base family's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bayesglm.families.base import Family

Tensor = Any  # PyMC is imported only when a model is translated


@dataclass(frozen=True)
class Unregistered:
    """Stands for the `pymc` module, but its distributions join no model."""

    pm: Any

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.pm, name)
        return (lambda _, *args, **options: found.dist(*args, **options)) if hasattr(found, "dist") else found


def as_tuple(family: Family, aux: Tensor) -> tuple[Tensor, ...]:
    """The tensors in the `aux` that a family's `likelihood` gets."""
    return tuple(aux) if family.aux.size > 1 else (aux,) * family.aux.size


def as_argument(aux: Sequence[Tensor]) -> Tensor:
    """The `aux` that a family's `likelihood` takes."""
    return tuple(aux) if len(aux) > 1 else aux[0] if aux else None


def wrapped(
    pm: Any,
    name: str,
    base: Family,
    parameters: Sequence[Tensor],
    size: Tensor,
    draw: Callable[..., Tensor],
    log_density: Callable[..., Tensor],
    **options: Any,
) -> Tensor:
    """A variable of the model. `parameters` are η, the base family's `aux`, and then the wrapper's own.

    `draw(distribution, *own)` and `log_density(value, distribution, *own)` get the base family's distribution.
    """

    def parted(eta: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        aux, own = rest[: base.aux.size], rest[base.aux.size :]
        return base.likelihood(Unregistered(pm), name, eta, as_argument(aux), size), *own

    return pm.CustomDist(
        name,
        *parameters,
        dist=lambda *given: draw(*parted(*given[:-1])),  # the last is the shape, which η has too
        logp=lambda value, *given: log_density(value, *parted(*given)),
        **options,
    )
