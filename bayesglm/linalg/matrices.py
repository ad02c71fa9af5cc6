"""Operations that are spelt differently for dense and for sparse matrices."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Matrix: TypeAlias = NDArray | sparse.csr_array

NOWHERE = np.zeros(0, int)
RUN_ENTRIES = 1 << 21  # 16 MB when dense


def is_sparse(X: object) -> bool:
    return sparse.issparse(X)


def dense(X: Matrix) -> NDArray:
    return X.toarray() if isinstance(X, sparse.sparray | sparse.spmatrix) else X


def product(a: Matrix, b: Matrix) -> Matrix:
    """a @ b. For a small result that operator holds the interpreter's lock, so threads would take turns."""
    contiguous = isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.flags.forc and b.flags.forc
    return np.dot(a, b) if contiguous else a @ b


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """One above another. The result is sparse if any of them is."""
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")


def runs(X: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Runs of rows that are small enough to be made dense."""
    n, step = X.shape[0], max(RUN_ENTRIES // max(X.shape[1], 1), 1)
    for start in range(0, n, step):
        yield slice(start, min(start + step, n)), X if n <= step else X[start : start + step]


def scale_rows(X: Matrix, w: NDArray | float) -> Matrix:
    if isinstance(X, np.ndarray):
        return X * np.reshape(w, (-1, 1))
    X = X.tocsr()
    data = X.data * (np.repeat(w, np.diff(X.indptr)) if np.ndim(w) else w)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape)


def row_products(a: Matrix, b: Matrix) -> NDArray:
    """The inner product of each row of `a` with the same row of `b`."""
    return (a * b).sum(1) if is_sparse(a) or is_sparse(b) else np.einsum("ij,ij->i", a, b)


def gram(X: Matrix, w: NDArray | float) -> Matrix:
    """Xᵀ diag(w) X. Weights of one sign allow the symmetric product, which is twice as fast."""
    if not np.ndim(w):
        return product(X.T, X) * w
    sign = 1.0 if np.min(w, initial=0) >= 0 else -1.0 if np.max(w) <= 0 else 0.0
    if is_sparse(X) or not sign:
        return product(X.T, scale_rows(X, w))
    root = scale_rows(X, np.sqrt(w if sign > 0 else -w))
    return sign * product(root.T, root)


def triangle(*matrices: NDArray) -> NDArray:
    """R in the QR factorization of the matrices one above another. Their own R factors may stand in for them."""
    return np.linalg.qr(np.vstack(matrices), mode="r")
