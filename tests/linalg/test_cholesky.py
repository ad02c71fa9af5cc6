"""The blocked factorization against NumPy's dense inverse."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bayesglm.linalg import elimination, matrices
from bayesglm.linalg.cholesky import Cholesky, Penalty
from bayesglm.linalg.frontal import Frontal, Fronts
from bayesglm.linalg.iterative import Operator


def nested_and_crossed(rng, k, n=300):
    """A precision matrix of pupils with k effects each, their schools, a crossed factor and two slopes, shuffled."""
    pupil = rng.integers(40, size=n)
    own = (np.eye(40)[pupil][:, :, None] * rng.normal(size=(n, 1, k))).reshape(n, -1)
    A = np.c_[own, np.eye(8)[pupil % 8], np.eye(5)[rng.integers(5, size=n)], rng.normal(size=(n, 2))]
    place = rng.permutation(A.shape[1])
    A = A[:, np.argsort(place)]
    return A.T @ A + np.eye(A.shape[1]), [place[: 40 * k].reshape(40, k), place[40 * k : 40 * k + 8]]


@pytest.mark.parametrize("sparse_cost", [0, 1e9])
@pytest.mark.parametrize("stages", [0, 1, 2])
@pytest.mark.parametrize("k", [1, 3])
def test_every_way_to_factor_gives_the_same_inverse(k, stages, sparse_cost, monkeypatch):
    monkeypatch.setattr(elimination, "SPARSE_COST", sparse_cost)
    monkeypatch.setattr(matrices, "RUN_ENTRIES", 200)
    rng = np.random.default_rng(k)
    matrix, blocks = nested_and_crossed(rng, k)
    factor, inverse = Cholesky(sparse.csr_array(matrix), *blocks[:stages]), np.linalg.inv(matrix)
    b, (rows, columns) = rng.normal(size=(len(matrix), 2)), np.nonzero(matrix)
    assert factor.definite
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(b), inverse @ b, atol=1e-12)
    assert_allclose(factor.root.dense() @ factor.root.dense().T, inverse, atol=1e-12)
    assert_allclose(factor.selected_inverse(rows, columns), inverse[rows, columns], atol=1e-12)


@pytest.mark.parametrize("border", [0, 4])
@pytest.mark.parametrize("sizes", [(), (1,), (3,), (1, 1), (2, 1, 3), (1, 2, 1, 1)])
def test_fronts_give_the_same_inverse(sizes, border):
    rng, counts = np.random.default_rng(border), [24, 12, 4, 2][: len(sizes)]
    pupil, ends = rng.integers(24, size=200), np.cumsum([0, *np.multiply(counts, sizes)], dtype=int)
    own = [np.eye(count)[pupil % count][..., None] * rng.normal(size=(200, 1, k)) for count, k in zip(counts, sizes)]
    place = rng.permutation(ends[-1] + border)
    A = np.hstack([*(part.reshape(200, -1) for part in own), rng.normal(size=(200, border))])[:, np.argsort(place)]
    stages = [place[start:end].reshape(-1, k) for start, end, k in zip(ends, ends[1:], sizes)]
    fronts = Fronts(len(place), stages, [np.arange(count) % fewer for count, fewer in pairwise(counts)])
    matrix, entries, b = A.T @ A + np.eye(len(place)), np.zeros(fronts.length), rng.normal(size=(len(place), 2))
    entries[fronts.slots(*np.nonzero(matrix))] = matrix[np.nonzero(matrix)]
    factor, inverse = Frontal(fronts, entries), np.linalg.inv(matrix)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(b), inverse @ b, atol=1e-12)
    assert_allclose(factor.solve(b[:, 0]), inverse @ b[:, 0], atol=1e-12)
    assert_allclose(factor.root.dense() @ factor.root.dense().T, inverse, atol=1e-12)
    assert_allclose(factor.selected_inverse(*np.nonzero(matrix)), inverse[np.nonzero(matrix)], atol=1e-12)


def test_a_penalty_may_tie_the_blocks_together():
    rng = np.random.default_rng(0)
    matrix, blocks = nested_and_crossed(rng, 1)
    J, weights = np.r_[np.eye(len(matrix)), rng.random((2, len(matrix)))], rng.random(len(matrix) + 2)
    factor = Cholesky(sparse.csr_array(matrix), *blocks, penalty=Penalty(sparse.csr_array(J), weights))
    total, b = matrix + J.T @ (J * weights[:, None]), rng.normal(size=len(matrix))
    assert_allclose(factor.solve(b), np.linalg.solve(total, b), atol=1e-12)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(total)[1])


def test_an_indefinite_matrix_still_gives_a_direction_of_ascent():
    matrix, b = np.diag([2.0, -1.0, 3.0]), np.ones(3)
    for factor in (Cholesky(matrix), Cholesky(sparse.csr_array(matrix), np.arange(2))):
        assert not factor.definite
        assert_allclose(factor.solve(b), [0.5, 1, 1 / 3])


def test_conjugate_gradients_say_when_they_fall_short():
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(9000, 9000))
    operator = Operator(chain.dot, chain.diagonal())
    operator.solve(np.ones(9000))
    assert not operator.definite
