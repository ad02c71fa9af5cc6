"""Which rows may depend on one another: clusters in one or more ways, and sampling units within strata."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from bayesglm import limits
from bayesglm.data.arrays import read_vectors
from bayesglm.data.cells import Cells
from bayesglm.data.columns import Labels, as_labels
from bayesglm.data.table import read
from bayesglm.errors import BayesGLMError, listing
from bayesglm.linalg.matrices import Matrix, is_sparse, scale_rows
from bayesglm.model.observations import Observations

MOST_WAYS = 4  # k ways take 2ᵏ − 1 sandwiches


class Clusters(NamedTuple):
    codes: NDArray  # for each row used
    strata: NDArray | None = None  # a code for each cluster, those with no row used included

    @property
    def size(self) -> int:
        return int(self.codes.max()) + 1 if self.strata is None else len(self.strata)

    @property
    def df(self) -> int:
        """The clusters less the strata, of those with a row that is used: survey's `degf`."""
        if self.strata is None:
            return self.size - 1
        return len(np.unique(self.codes)) - len(np.unique(self.strata[self.codes]))

    def deviations(self, totals: Matrix) -> Matrix:
        """The clusters' total scores less their stratum's mean, times √(G / (G − 1)) for its G clusters."""
        if self.strata is None:  # the scores sum to zero
            return totals * np.sqrt(self.size / (self.size - 1))
        sizes = np.bincount(self.strata)
        membership = sparse.csr_array((np.ones(self.size), (self.strata, np.arange(self.size))))
        means = scale_rows(membership @ totals, 1 / sizes)
        if is_sparse(means):
            what, advice = "the size of the sampling units' scores in bytes", "give cluster=, or use fewer columns"
            limits.require_within(12 * (means != 0).sum(1) @ sizes, limits.KEEP_BYTES, what, advice)
        return scale_rows(totals - membership.T @ means, np.sqrt(sizes / (sizes - 1))[self.strata])


def intersections(ways: tuple[Clusters, ...]) -> Iterator[tuple[int, Clusters]]:
    """The terms of V = Vₐ + V_b − Vₐ_b, each with its sign (Cameron, Gelbach and Miller, 2011)."""
    for count in range(1, len(ways) + 1):
        for chosen in itertools.combinations(ways, count):
            yield (-1) ** (count + 1), chosen[0] if count == 1 else Clusters(_crossed([way.codes for way in chosen]))


def describe(ways: tuple[Clusters, ...]) -> str:
    if not ways:
        return ""
    if ways[0].strata is not None:
        return f", for {ways[0].size:,} sampling units in {ways[0].strata.max() + 1:,} strata"
    return f", in {' by '.join(f'{way.size:,}' for way in ways)} clusters"


def read_clusters(data: Observations, cluster: object, strata: object) -> tuple[Clusters, ...]:
    """One for each way in which the rows are clustered. With strata and no clusters, each row is a sampling unit."""
    ways = [] if cluster is None else _labels(data, "cluster", cluster, strata is not None)
    limits.require_within(len(ways), MOST_WAYS, "the number of columns in cluster=", "give a label for each row")
    if strata is not None:
        return (_stratified(data, ways, _labels(data, "strata", strata, True)),)
    found = tuple(Clusters(pd.factorize(way.codes[way.codes >= 0])[0]) for way in ways)
    if any(way.size == 1 for way in found):
        raise BayesGLMError("clustered standard errors need at least two clusters")
    return found


def _stratified(data: Observations, ways: list[Labels], strata: list[Labels]) -> Clusters:
    """As in survey, a unit stays in the design with a score of zero when the model leaves its rows out."""
    if len(ways) > 1 or len(strata) > 1:
        raise BayesGLMError("with strata=, it and cluster= take one column each; for stages, give the first one's")
    if not ways and "frequency_weights" in data.spec.plan.roles:
        raise BayesGLMError("a row with a frequency weight is no single sampling unit; give cluster= with strata=")
    stratum = strata[0].codes
    unit = ways[0].codes if ways else np.arange(len(stratum))
    known = (stratum >= 0) & (unit >= 0)
    codes, (stratum, present) = _crossed([stratum[known], unit[known]]), pd.factorize(stratum[known])
    of_units = np.zeros(codes.max() + 1, int)
    of_units[codes] = stratum
    if len(lonely := present[np.bincount(of_units) == 1]):
        raise BayesGLMError(
            f"strata= has one sampling unit in {listing([strata[0].levels[k] for k in lonely], 6)}, which shows no "
            "variance; merge such a stratum with a similar one"
        )
    clusters = Clusters(codes if data.selection.used is None else codes[data.selection.used[known]], of_units)
    if not clusters.df:
        raise BayesGLMError("the rows used lie in one sampling unit of each stratum, which shows no variance")
    return clusters


def _crossed(codes: list[NDArray]) -> NDArray:
    crossed = np.zeros(len(codes[0]), np.int64)
    for own in codes:
        crossed = pd.factorize(crossed * (int(own.max()) + 1) + own)[0]
    return crossed


def _names(given: object, rows: int) -> list[str]:
    """The columns that are named. A list of text is a label for each row if it is as long as the data, or repeats."""
    if isinstance(given, list | tuple) and len(given) != rows and all(isinstance(name, str) for name in given):
        return list(given) if len(set(given)) == len(given) else []
    return [given] if isinstance(given, str) else []


def _labels(data: Observations, keyword: str, given: object, whole: bool) -> list[Labels]:
    """Each column's labels in all the rows given. Those left out have none, unless the `whole` is wanted."""
    purpose, total = f"{keyword}=", data.selection.total
    table = data.local_table(purpose)
    used = np.ones(total, bool) if data.selection.used is None else data.selection.used
    if not (names := _names(given, total)):
        index = pd.RangeIndex(total) if data.index is None else data.index
        columns = read_vectors(keyword, given, index, data.index is not None and data.spec.plan.formula is not None)
    elif whole and data.source is not None and not used.all():
        for name in names:
            data.source.require_unchanged(name)
        columns = dict(read(data.source.frame, names).columns)
    else:
        columns = data.other_columns(names, purpose, f"give {purpose} as an array, with a label for each row")
    found = []
    for name, column in columns.items():
        labels = as_labels(column)
        codes, own = np.full(total, -1), labels.codes[used] if len(labels.codes) == total else labels.codes
        Cells(name, np.where(own < 0, np.nan, 0), table.index).require(
            own >= 0, f"give each row's {keyword.replace('strata', 'stratum')}", "fill it in, or leave out the row"
        )
        codes[used] = own
        found.append(Labels(labels.codes if whole and len(labels.codes) == total else codes, labels.levels, "declared"))
    return found
