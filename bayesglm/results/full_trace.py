"""The groups that `full_trace` adds to a trace."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError
from bayesglm.priors.draws import improper
from bayesglm.priors.resolution import resolve
from bayesglm.results import checks, loo
from bayesglm.results.labelling import require_room
from bayesglm.results.log_prior import log_prior_dataset
from bayesglm.results.trace import dataset, parameter_dataset
from bayesglm.results.trained import Trained
from bayesglm.sampling.prior_draws import sample_prior

PRIOR_DRAWS = 1000


def further_groups(model: Trained, parameters: NDArray, of_prior: bool, rng: np.random.Generator) -> dict[str, Any]:
    """`of_prior` says that the draws (chains, draws, size) are the prior's."""
    (cases, y), data = checks.observed_response(model, "full_trace()"), model.observations("")
    points, prior = parameters.reshape(-1, parameters.shape[-1]), resolve(model.priors, data).of_posterior
    prior_draws = 0 if of_prior or (improper(prior) and not prior.conjugate) else PRIOR_DRAWS
    require_room(2 * len(points) + prior_draws, cases, model.family.means)
    name = model.spec.plan.response_name.replace("/", "_over_")
    if name in ("chain", "draw", "row", "response"):
        name += "_observed"
    dims = ("row", "response")[: y.ndim]
    coords = {"row": np.arange(len(y))} | ({"response": list(model.family.outcomes)} if y.ndim > 1 else {})

    def predictive(draws: NDArray) -> Any:
        drawn = np.stack(list(checks.replicates(cases, draws.reshape(-1, draws.shape[-1]), rng)))
        return dataset({name: (dims, drawn.reshape(*draws.shape[:2], *y.shape))}, coords)

    replicates = predictive(parameters)
    groups = {"observed_data": dataset({name: (dims, y.astype(replicates[name].dtype))}, coords, sampled=False)}
    if of_prior:
        return groups | {"prior_predictive": replicates}
    values = np.hstack(list(loo.pointwise_log_likelihood(model, points, "")))[:, loo.repeats(model)]
    pointwise = values.reshape(*parameters.shape[:2], -1)
    groups["log_likelihood"] = dataset({name: (("row",), pointwise)}, {"row": coords["row"]})
    groups |= {"posterior_predictive": replicates, "log_prior": log_prior_dataset(model, prior, parameters)}
    with suppress(BayesGLMError):  # a prior that nearly always leaves the link's domain has no draws either
        if prior_draws:
            drawn = sample_prior(data, prior, prior_draws, rng)[0].parameters
            groups |= {"prior": parameter_dataset(model, drawn), "prior_predictive": predictive(drawn)}
    return groups
