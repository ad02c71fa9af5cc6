"""The container: a netCDF-4 file of one JSON document and groups of arrays.

It uses h5netcdf without xarray, whose import takes longer than saving or loading a fit does.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, show
from bayesglm.storage.atomic import replacing
from bayesglm.version import __version__

FORMAT_VERSION = 1

Document = dict[str, Any]
Variables = dict[str, tuple[tuple[str, ...], NDArray]]  # each array with the names of its dimensions


def write(path: str | os.PathLike[str], document: Document, groups: Mapping[str, Variables]) -> None:
    import h5netcdf

    text = json.dumps(document, default=lambda value: value.tolist())
    with replacing(path) as file, h5netcdf.File(file, "w") as root:
        root.attrs.update(
            bayesglm_format=FORMAT_VERSION,
            bayesglm_version=__version__,
            specification=text,
            specification_crc32=zlib.crc32(text.encode()),
        )
        for name, variables in groups.items():
            if variables:
                _write_group(root.create_group(name), variables)


def _write_group(group: Any, variables: Variables) -> None:
    import h5py

    group.dimensions = {dim: size for dims, values in variables.values() for dim, size in zip(dims, values.shape)}
    for name, (dims, values) in variables.items():
        if values.dtype.kind in "OU":
            # These only label the draws for ArviZ. The exact labels, which may not be C strings, are in the document.
            labels = [str(label).replace("\0", "\\0").encode(errors="backslashreplace").decode() for label in values]
            group.create_variable(name, dims, h5py.string_dtype(), np.array(labels, object))
        elif values.dtype == bool:
            group.create_variable(name, dims, data=values.astype(np.int8), fletcher32=True).attrs["dtype"] = "bool"
        else:
            variable = group.create_variable(name, dims, data=values, fletcher32=True)
            if not values.flags.c_contiguous:
                variable.attrs["memory_order"] = memory_order(values)


def memory_order(values: NDArray) -> NDArray:
    """The axes, from the slowest to the fastest. Sums follow this order, so it decides their last digit."""
    return np.argsort(np.negative(values.strides), kind="stable")


def laid_out(values: NDArray, order: Any) -> NDArray:
    return np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order))


class Arrays:
    """The arrays of an open file, by path. Each is read when it is asked for."""

    def __init__(self, root: Any) -> None:
        self._root = root

    def __getitem__(self, path: str) -> NDArray:
        variable = self._root[path]
        values = variable[...].astype(bool) if "dtype" in variable.attrs else variable[...]
        return laid_out(values, np.ravel(variable.attrs.get("memory_order", range(values.ndim))))

    def get(self, path: str) -> NDArray | None:
        return self[path] if path in self._root else None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[tuple[Document, Arrays]]:
    """The file's contents. Whatever fails while the block interprets them is reported as a fault of the file."""
    import h5py

    refusal = f"cannot load {show(os.fspath(path))}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if file.read(4) != b"\x89HDF":
                raise BayesGLMError("it is not a file that bayesglm saved; load() reads what a result's save() wrote")
            with h5py.File(file) as root:
                yield _document(root.attrs), Arrays(root)
    except BayesGLMError as error:
        raise BayesGLMError(f"{refusal}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BayesGLMError(f"{refusal}: {error.strerror}") from None
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError) as error:
        raise BayesGLMError(f"{refusal}: the file is truncated or damaged; copy it or save it again") from error


def _document(attrs: Any) -> Document:
    if "bayesglm_format" not in attrs:
        raise BayesGLMError("it is a netCDF or HDF5 file, but not one that bayesglm saved; try xarray or ArviZ")
    if (version := attrs["bayesglm_format"].item()) > FORMAT_VERSION:
        raise BayesGLMError(
            f"it has the format version {version}, which is newer than the {FORMAT_VERSION} that bayesglm "
            f"{__version__} reads; upgrade bayesglm"
        )
    text = attrs["specification"]
    if zlib.crc32(text.encode()) != attrs["specification_crc32"]:
        raise ValueError("the specification does not match its checksum")
    return json.loads(text)


def number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so these are spelt as text."""
    return value if value is None or math.isfinite(value) else str(value)
