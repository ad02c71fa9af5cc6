"""The rows for which something is predicted, coded as the training rows were."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from bayesglm.data.arrays import read_vectors
from bayesglm.data.cells import Cells
from bayesglm.data.columns import Column
from bayesglm.data.rows import Block, Membership
from bayesglm.data.table import Table, column_names
from bayesglm.errors import BayesGLMError, require_choice, warn
from bayesglm.formula.derivative import design_slopes, group_slopes
from bayesglm.formula.evaluation import Evaluator
from bayesglm.formula.expression import Expression
from bayesglm.formula.factor import Factor
from bayesglm.formula.groups import UNSEEN
from bayesglm.formula.matrix import MatrixPredictors
from bayesglm.formula.plan import TRUNCATION
from bayesglm.formula.spec import Spec, complete_rows
from bayesglm.linalg.matrices import Matrix, is_sparse, scale_rows
from bayesglm.model.model import Model
from bayesglm.results.levels import GROUPS, Levels, known_shift, new_covariance, report_unseen
from bayesglm.results.new_rows import GIVEN_TIME, GIVEN_TRIALS, as_rows, limit_of, read_rows, sizes_of
from bayesglm.results.targets import TIME, Setting, Survival, Target, target_of
from bayesglm.results.trained import Trained
from bayesglm.threads import in_parallel

CELLS = 500_000  # draws × rows × outcomes at a time
DESIGN_BYTES = 16 * CELLS  # of the rows that are coded at a time
MOST_CODED_ROWS = 1 << 16
WILD_SHARE, WILD_DRAWS, WILD_ROWS = 0.05, 100, 100  # one draw's share of a mean; the least draws and most rows to tell

T = TypeVar("T")


@dataclass(frozen=True)
class Coded:
    X: Matrix
    offset: NDArray  # (rows,), or (width, rows)
    size: NDArray | float
    rows: slice  # among the complete rows
    groups: tuple[Membership, ...] = ()  # for each factor, or none if the effects are zero
    keys: tuple[NDArray, ...] = ()  # for each factor, those of `Levels`
    limits: Mapping[str, NDArray] = field(default_factory=dict)  # those of `Cases`

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def setting(self) -> Setting:
        return Setting(self.size, self.limits)

    def designs(self, model: Model) -> list[Matrix]:
        """The columns of each linear predictor, in the order of the coefficients."""
        return [self.X[:, span] for span in model.spec.spans] or [self.X] * model.family.width

    @classmethod
    def of(cls, block: Block, groups: bool = True) -> "Coded":
        """Training rows, with or without their effects."""
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        return cls(block.X, offset, block.sizes, slice(0), block.groups if groups else ())


class Tangent(NamedTuple):
    """A step for each row along the derivative of its design in one column."""

    column: str
    steps: NDArray


@dataclass(frozen=True, eq=False)
class Cases:
    model: Trained
    target: Target
    spec: Spec  # the model's, but for an offset or an exposure that the caller gave
    table: Table  # the complete rows
    index: Any  # of all the rows
    complete: NDArray | None = None
    size: NDArray | None = None
    tangent: Tangent | None = None
    groups: str = "fitted"

    @cached_property
    def levels(self) -> list[Levels]:
        """For each factor, or none if the effects are zero."""
        if self.groups == "fitted":
            return [Levels.fitted(grouping, Evaluator(self.table, self.spec.state)) for grouping in self.spec.groups]
        return [Levels.strangers(len(self.table)) for _ in self.spec.groups if self.groups == "average"]

    @cached_property
    def limits(self) -> dict[str, NDArray]:
        """The limits of truncation that are columns, and any time at which survival is wanted."""
        roles = {role: column for role, column in self.spec.plan.roles.items() if role in TRUNCATION}
        roles |= {TIME: Expression.of_column(GIVEN_TIME)} if GIVEN_TIME in self.table.columns else {}
        found = {role: limit_of(self.table, column) for role, column in roles.items()}
        if self.tangent:
            name, steps = self.tangent
            found |= {role: found[role] + steps for role, column in roles.items() if column.name == name}
        return found

    @property
    def is_new(self) -> NDArray:
        """Which rows have a level that training did not."""
        return np.any([own.codes == UNSEEN for own in self.levels], axis=0)

    def report_unseen(self) -> None:
        for grouping, levels in zip(self.spec.groups, self.levels if self.groups == "fitted" else []):
            report_unseen(grouping, levels, Evaluator(self.table, self.spec.state))

    def require_mean(self) -> None:
        if self.groups == "average" and self.spec.groups and (why := self.target.why_no_average):
            raise BayesGLMError(why)

    def report_wild_average(self, points: NDArray) -> None:
        """Under the log link an average has the factor exp(sd² / 2), whose posterior mean can rest on a few draws."""
        if self.target.link.name != "log" or len(points) < WILD_DRAWS or not self.is_new.any():
            return
        new, layout, k = np.flatnonzero(self.is_new), self.model.layout, self.target.own.start

        def largest_share(coded: Coded) -> float:
            variances = new_covariance(layout, points, coded.groups)
            return 0.0 if variances is None else special.softmax(variances[k, k] / 2, axis=0).max()

        if max(self.take(new[:: len(new) // WILD_ROWS + 1]).map(largest_share, len(points))) > WILD_SHARE:
            warn(
                "the mean over new levels rests on a few draws with a large sd, so it is unreliable; take the median "
                "of predict_draws(groups='average'), or give the sd a tighter prior"
            )

    def map(self, function: Callable[[Coded], T], points: int = 1) -> list[T]:
        """`function` on runs of rows short enough to be evaluated at that many parameter values."""
        return [result for results in self._runs(function, points, list) for result in results]

    def sum(self, function: Callable[[Coded], NDArray], points: int) -> Any:
        return sum(self._runs(function, points, sum))

    def _runs(self, function: Callable[[Coded], Any], points: int, collect: Callable[..., Any]) -> Iterator[Any]:
        spec, n, family, levels = self.spec, len(self.table), self.model.family, self.levels
        limits = self.limits
        terms = max((len(grouping.columns) * family.width**2 for grouping in spec.groups), default=0)
        cells = points * max(family.width, len(family.means), terms)
        # Work that is worth sharing is cut in two at least, so that two cores take part.
        share = n if n * cells < CELLS else -(-n // 2)
        coded_rows = max(min(DESIGN_BYTES // max(spec.predictors.bytes_per_row, 1), MOST_CODED_ROWS, share), 1)
        rows = max(CELLS // cells, 1)

        def run(start: int) -> Iterator[Any]:
            X, offset, designs = self._design(slice(start, start + coded_rows))
            for i in range(0, X.shape[0], rows):
                own = slice(start + i, start + min(i + rows, X.shape[0]))
                size = 1.0 if self.size is None else self.size[own]
                groups = tuple(Membership(each.codes[own], Z[:, i : i + rows]) for each, Z in zip(levels, designs))
                part, keys = X[i : i + rows] if X.shape[0] > rows else X, tuple(each.keys[own] for each in levels)
                bounds = {role: values[own] for role, values in limits.items()}
                yield function(Coded(part, offset[..., i : i + rows], size, own, groups, keys, bounds))

        return in_parallel(lambda start: collect(run(start)), range(0, n, coded_rows))

    def _design(self, rows: slice) -> tuple[Matrix, NDArray, list[NDArray]]:
        """X, the offset and each factor's columns. A row with no η gets a NaN offset, which spoils no other's sums."""
        spec, table = self.spec, self.table if rows == slice(0, len(self.table)) else self.table[rows]
        evaluate = Evaluator(table, spec.state)
        X, offset = spec.predictors.matrix(evaluate), spec.offset(evaluate)
        offset = np.zeros(len(table)) if offset is None else offset
        designs = [grouping.design(evaluate) for grouping in spec.groups if self.groups != "zero"]
        if self.tangent:
            (X_slope, offset_slope), steps = design_slopes(spec, table, self.tangent.column), self.tangent.steps[rows]
            X, offset = X + scale_rows(X_slope, steps), offset + steps * offset_slope
            for grouping, Z in zip(spec.groups, designs):
                Z += steps * group_slopes(grouping, table, spec.state, self.tangent.column)
        for matrix in (X, *(Z.T for Z in designs)):
            if spec.state and (undefined := np.isnan(matrix.sum(1))).any():  # only a basis, which has state, gives NaN
                np.nan_to_num(matrix if isinstance(matrix, np.ndarray) else matrix.data, copy=False)
                offset = np.where(undefined, np.nan, offset)
        if self.model.null is not None:
            offset = np.where(self.model.null.excludes(X), np.nan, offset)
        return X, offset, designs

    def why_undefined(self) -> str:
        """What makes some of the rows give NaN."""
        model, causes = self.model, []
        if model.family.bounded:
            causes.append(f"outside the domain of the {model.family.link.name} link")
        if model.null is not None:
            cause = "the rows left out for separation" if model.dropped.rows else "collinear columns"
            causes.append(f"not estimable, because of {cause}")
        of_eta = f"η is {' or '.join(causes) or 'too large'}"
        if self.is_new.any() and (why := self.target.why_no_average):
            of_eta = f"{of_eta}, or {why}"
        if beyond := self.spec.beyond_range(self.table):
            return f"{of_eta}, or {beyond}" if causes else beyond
        return of_eta

    def in_place(self, parts: list[NDArray], lead: tuple[int, ...], cause: str = "") -> NDArray:
        """Join results along their last axis, with NaN for the incomplete rows. Any other NaN has the `cause`."""
        values = np.concatenate(parts, axis=-1) if parts else np.zeros((*lead, 0))
        if count := int(np.isnan(values).any(tuple(range(values.ndim - 1))).sum()):
            warn(f"{count:,} of the rows give NaN: {cause or self.why_undefined()}")
        if self.complete is None:
            return values
        full = np.full((*values.shape[:-1], len(self.index)), np.nan)
        full[..., self.complete] = values
        return full

    def take(self, rows: NDArray) -> "Cases":
        """Some of the complete rows, perhaps repeated."""
        size = None if self.size is None else self.size[rows]
        return replace(self, table=self.table[rows], index=self.table.index[rows], complete=None, size=size)

    def at_times(self, times: NDArray) -> "Cases":
        """Each row once for each time, with its survival as the target."""
        repeated = self.take(np.arange(len(self.table)).repeat(len(times)))
        table = replace(repeated.table, columns={**repeated.table.columns, GIVEN_TIME: np.tile(times, len(self.table))})
        complete = None if self.complete is None else self.complete.repeat(len(times))
        index = self.index.repeat(len(times))
        return replace(repeated, target=Survival(self.model), table=table, index=index, complete=complete)

    def with_column(self, name: str, values: Column) -> "Cases":
        table = self.table
        if table.matrix is None:
            return replace(self, table=replace(table, columns={**table.columns, name: values}))
        j = self.model.columns.index(name)
        if is_sparse(table.matrix):
            before, after = table.matrix[:, :j], table.matrix[:, j + 1 :]
            matrix = sparse.hstack([before, sparse.csr_array(np.asarray(values, float)[:, None]), after], format="csr")
        else:
            matrix = table.matrix.copy("K")
            matrix[:, j] = values
        return replace(self, table=replace(table, matrix=matrix))


def factors_of(model: Trained) -> list[Factor]:
    """What the columns are made from, those whose effects vary between levels included."""
    if isinstance(model.spec.predictors, MatrixPredictors):
        return []
    designs = [model.spec.predictors, *(part.predictors for grouping in model.spec.groups for part in grouping.parts)]
    return [factor for predictors in designs for factor in predictors.factors.values()]


def cases_for(
    model: Trained,
    new: Any,
    given: Mapping[str, Any],
    purpose: str,
    sized: bool = False,
    groups: str = "fitted",
    part: str | None = None,
) -> Cases:
    """`given` holds values for the offset, the exposure or the trials. `sized` asks for what an observation needs."""
    require_choice("groups", groups, GROUPS)
    plan, family, target = model.predictive_spec.plan, model.family, target_of(model, part)
    given = {keyword: value for keyword, value in given.items() if value is not None}
    for keyword in given.keys() - {*plan.roles, family.size_keyword}:
        hint = "; it has an exposure, so pass exposure=" if keyword == "offset" and "exposure" in plan.roles else ""
        raise BayesGLMError(f"{keyword}= was given, but the model has no {keyword}{hint}")
    # What is given stands in a column of the role's name, in place of any expression.
    supplied = {key: Expression.of_column(plan.roles[key].name) for key in given.keys() - {"trials"}}
    spec = replace(model.spec, plan=replace(plan, roles={**plan.roles, **supplied}))
    sized = sized or target.is_truncated
    size = plan.roles.get(family.size_keyword or "") if sized else None
    if new is None:
        table = model.table(f"{purpose} with no new data")
    else:
        if size and family.size_keyword != "trials" and not (plan.formula and size.name in column_names(as_rows(new))):
            size = None  # a new observation has a variance weight of one unless the data says otherwise
        more = list(size.columns) if size and "trials" not in given else []
        table = read_rows(spec, family, new, given, more, sized, groups == "fitted")
    extra, aligned = {}, isinstance(new, pd.DataFrame)
    for keyword, values in given.items():
        if len(found := read_vectors(keyword, values, table.index, aligned)) != 1:
            raise BayesGLMError(f"{keyword} must be a number, or have one value for each row")
        (extra[GIVEN_TRIALS if keyword == "trials" else plan.roles[keyword].name],) = found.values()
    table = replace(table, columns={**table.columns, **extra})
    complete = complete_rows(table, model.columns, plan.unbounded).used if new is not None or given else None
    rows = table if complete is None else table[complete]
    sizes = sizes_of(model, rows, size) if sized else None
    cases = Cases(model, target, spec, rows, table.index, complete, sizes, None, groups)
    _require_support(cases)
    cases.report_unseen()
    return cases


def _require_support(cases: Cases) -> None:
    plan = cases.spec.plan
    low, high = (
        cases.limits.get(role, plan.numbers.get(role, end)) for role, end in zip(TRUNCATION, (-np.inf, np.inf))
    )
    for role in cases.limits:
        cells = Cells(plan.roles[role].name, cases.limits[role], cases.table.index)
        is_ordered = low <= high if cases.model.family.discrete else low < high
        cells.require(np.asarray(is_ordered), "leave room between the limits of truncated=", "correct it")


def linear_predictor(model: Model, points: NDArray, coded: Coded) -> tuple[NDArray, NDArray]:
    """η (width, points, rows), without the effects of new levels, and the values of `aux` (size, points, 1)."""
    coef, aux = model.layout.split(points)
    width, columns = model.layout.shapes["coef"]
    if spans := model.spec.spans:
        eta = np.stack([coef[:, 0, span] @ X.T for span, X in zip(spans, coded.designs(model))])
    else:
        eta = (coef.swapaxes(0, 1).reshape(width * len(points), columns) @ coded.X.T).reshape(width, len(points), -1)
    eta += coded.offset[..., None, :]
    return eta + known_shift(model.layout, points, coded.groups) if coded.groups else eta, aux[..., None]


def expected(target: Target, points: NDArray, coded: Coded) -> NDArray:
    """The target (components, points, rows), averaged over the effects of new levels."""
    covariance = new_covariance(target.model.layout, points, coded.groups)
    return target.averaged(*linear_predictor(target.model, points, coded), coded.setting, covariance)
