"""``bayesglm fit``."""

import csv
import os
from argparse import Namespace
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import pandas as pd

from bayesglm.api.glm import GLM
from bayesglm.api.results import Fit, Posterior
from bayesglm.cli.arguments import LIMITS, ROLES
from bayesglm.cli.cells import typed_levels
from bayesglm.cli.destinations import check_destinations, unwinding_on_sigterm, write_text
from bayesglm.cli.formats import as_csv, as_json, as_section, as_table, with_groups, with_parameters
from bayesglm.cli.priors import parse_priors
from bayesglm.cli.tables import read_table
from bayesglm.cli.terminal import emit
from bayesglm.cli.wanted import Label, wanted_to_fit
from bayesglm.errors import BayesGLMError, listing, show, warn
from bayesglm.families import lookup

FIT_OPTIONS = ("se", "cluster", "strata", "separation", "quadrature")
EFFECT_OPTIONS = ("contrast", "scale", "adjust", "by", "part")


def run(options: Namespace) -> None:
    _refuse_idle_options(options)
    lookup(options.family)
    priors, levels, roles = parse_priors(options.priors), _levels(options.levels), _given(options, *ROLES)
    limits = _given(options, *LIMITS)
    ends = {
        f"{key}_{end}": x for key, pair in limits.items() for end, x in zip(("low", "high"), pair) if isinstance(x, str)
    }
    groupings = [*(options.cluster or ()), *_given(options, "strata").values(), *(options.by or ())]
    wanted = wanted_to_fit(options.formula, roles | ends, levels, groupings)
    check_destinations({"--save": options.save, "--report": options.report}, [options.data])

    frame = read_table(options, wanted)
    model = GLM(options.formula, frame, options.family, options.link, priors, levels=levels or None, **roles, **limits)
    result, style = _infer(model, options), _given(options, "prob", "exponentiate", "interval")
    text = _formatted(result, options.format, style, _further_tables(result, options))
    # The files come first, since a reader that closes the pipe ends the run.
    if options.save:
        with unwinding_on_sigterm():
            result.save(options.save, include_data=options.include_data)
    if options.report:
        from bayesglm.report import render

        write_text(options.report, render(result, **style))
    emit(text)


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _refuse_idle_options(options: Namespace) -> None:
    if len(options.formula) > 1 and not all("~" in text for text in options.formula):
        raise BayesGLMError(f"cannot read {listing(options.formula)} as formulas; put each in single quotes: 'y ~ x'")
    if options.effects is None and (given := _given(options, *EFFECT_OPTIONS)):
        raise BayesGLMError(f"--{next(iter(given))} needs --effects")
    if options.format == "csv" and options.anova and options.effects is not None:
        raise BayesGLMError("CSV holds one table; give --anova or --effects, or use --format json")
    drawing = options.sample or options.approximate
    if drawing and (given := _given(options, *FIT_OPTIONS, "interval", "ml", "anova", "adjust")):
        raise BayesGLMError(f"--{next(iter(given))} is for the mode, so it cannot go with --sample or --approximate")
    if options.draws is not None and not drawing:
        raise BayesGLMError("--draws needs --sample or --approximate")
    if options.chains is not None and not options.sample:
        raise BayesGLMError("--chains needs --sample")
    if options.include_data and not options.save:
        raise BayesGLMError("--include-data needs --save")
    if os.path.isdir(options.data):
        for name in filter(vars(options).get, ("sample", "cluster", "strata", "include_data")):
            option, way_out = name.replace("_", "-"), "use --approximate" if name == "sample" else "leave it out"
            raise BayesGLMError(f"--{option} needs all the rows in memory; give one file, not a folder, or {way_out}")


def _levels(texts: Sequence[str]) -> dict[str, list[Label]]:
    levels: dict[str, list[Label]] = {}
    for text in texts:
        name, _, listed = map(str.strip, text.partition("="))
        labels = [label.strip() for row in csv.reader(listed.splitlines(), skipinitialspace=True) for label in row]
        if not (name and labels and all(labels)) or name in levels:
            raise BayesGLMError(f"cannot use --levels {show(text)}; give each column once, as --levels g=low,mid,high")
        levels[name] = typed_levels(labels)
    return levels


def _infer(model: GLM, options: Namespace) -> Fit | Posterior:
    if options.sample:
        return model.sample(**_given(options, "draws", "chains", "seed"))
    if options.approximate:
        return model.approximate(**_given(options, "draws", "seed"))
    return model.fit(reml=not options.ml, **_given(options, *FIT_OPTIONS))


def _further_tables(result: Fit | Posterior, options: Namespace) -> dict[str, pd.DataFrame]:
    tables = {}
    if options.anova and isinstance(result, Fit):
        tables["anova"] = result.anova().reset_index(names="term")
    if options.effects is not None:
        tables["effects"] = result.effects(options.effects or None, **_given(options, *EFFECT_OPTIONS, "prob"))
    return tables


def _formatted(result: Fit | Posterior, form: str, style: dict[str, Any], further: dict[str, pd.DataFrame]) -> str:
    if form == "table":
        return "\n\n".join([as_table(result, **style), *starmap(as_section, further.items())])
    summary = result.summary(**style)
    for note in result.notes:
        warn(note)
    if form == "csv" and further:
        return as_csv(*further.values())
    if form == "csv":
        return as_csv(with_parameters(result, with_groups(result, summary, style["prob"])).reset_index(names="term"))
    return as_json(result, summary, style["prob"], style["exponentiate"], further)
