"""``bayesglm predict``."""

from argparse import Namespace
from typing import Any

import pandas as pd

import bayesglm
from bayesglm.cli.destinations import check_destinations, write_text
from bayesglm.cli.formats import as_csv
from bayesglm.cli.tables import read_table
from bayesglm.cli.terminal import emit
from bayesglm.cli.wanted import Wanted, copy_of, label_columns, labelled_column
from bayesglm.data.distributed import is_dask
from bayesglm.errors import BayesGLMError, warn
from bayesglm.results.base import Result
from bayesglm.results.cases import factors_of
from bayesglm.results.trained import Trained


def run(options: Namespace) -> None:
    if options.interval and options.scale == "link":
        raise BayesGLMError("--interval is on the scale of the response, so it cannot go with --scale link")
    if options.part and options.interval == "observation":
        raise BayesGLMError("a parameter is never observed, so --part goes with --interval mean")
    check_destinations({"--output": options.output}, [options.model, options.data])
    result = bayesglm.load(options.model)
    frame = read_table(options, _wanted(result.model, options))
    text = as_csv(_predictions(result, frame, options))
    if options.output:
        write_text(options.output, text)
    else:
        emit(text)


def _wanted(model: Trained, options: Namespace) -> Wanted:
    plan, family = model.spec.plan, model.family
    if not plan.formula:
        raise BayesGLMError("this model was fitted to arrays, not with a formula; predict from it with bayesglm.load")
    labels = label_columns(plan)
    known = [(factor.expression, factor.levels) for factor in factors_of(model)]
    for expression, levels in (*known, *(pair for group in model.spec.groups for pair in zip(group.by, group.labels))):
        if levels and (name := labelled_column(expression)):
            labels[name] = levels
    sizes = []  # what tells how large a new observation is
    if options.interval == "observation" and (size := plan.roles.get(family.size_keyword or "")):
        sizes = [size]
    elif options.interval == "observation" and family.size_keyword == "trials":
        sizes = list(plan.response)
    columns = [name for size in sizes for name in size.columns]
    needed, optional = (columns, []) if family.discrete else ([], columns)
    names, others = _inputs(model, options), plan.columns(training=False, grouping=False)
    ways_out = {
        name: "; to do without it, pass --groups average or --groups zero" for name in names if name not in others
    }
    return Wanted([*names, *needed], labels, aligned=True, copied=options.keep, optional=optional, ways_out=ways_out)


def _inputs(model: Trained, options: Namespace) -> list[str]:
    return model.spec.plan.columns(training=False, grouping=options.groups == "fitted")


def _predictions(result: Result, frame: Any, options: Namespace) -> pd.DataFrame:
    if is_dask(frame):
        return pd.concat(_predictions(result, part.compute(), options) for part in frame.partitions)
    mean = result.predict(frame, scale=options.scale, groups=options.groups, part=options.part)
    parts = [mean.to_frame("prediction") if mean.ndim == 1 else mean.add_prefix("prediction[").add_suffix("]")]
    if options.interval:
        bounds = result.interval(
            frame, kind=options.interval, prob=options.prob, groups=options.groups, part=options.part
        )
        parts.append(bounds.set_axis([n if isinstance(n, str) else f"{n[0]}[{n[1]}]" for n in bounds.columns], axis=1))
    for time in dict.fromkeys(options.survival or ()):
        curve = result.survival(frame, [time], prob=options.prob, groups=options.groups).drop(columns="time")
        parts.append(
            curve.rename(columns=lambda name: f"survival_{name}".removesuffix("_estimate")).add_suffix(f"[{time:g}]")
        )
    table = pd.concat(parts, axis=1)
    for name in reversed(dict.fromkeys(options.keep)):
        if name in table:
            raise BayesGLMError(f"--keep {name} would repeat a column of the output; rename it in the data")
        table.insert(0, name, frame[copy_of(name)].array)
    if gaps := frame[_inputs(result.model, options)].isna().any(axis=1).sum():
        warn(f"{gaps:,} of {len(frame):,} rows miss a value that the model needs, so their predictions are empty")
    return table
