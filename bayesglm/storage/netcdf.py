"""The container: a netCDF-4 file of one JSON document and groups of arrays, followed by its digest.

It uses h5netcdf without xarray, whose import takes longer than saving or loading a fit does. HDF5 only ever
sees bytes in memory, since h5py loses the errors that a file raises under it.
"""

import json
import math
import os
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesglm.errors import BayesGLMError, listing, show
from bayesglm.storage import integrity
from bayesglm.storage.atomic import replacing
from bayesglm.threads import off_the_main_thread
from bayesglm.version import __version__

FORMAT_VERSION = 2
NOTES = "notes"  # the key and the group for whatever a reader may ignore
SPARE_GROUPS = (NOTES, "posterior", "prior", "sample_stats")  # ArviZ's also hold what follows from the rest

Document = dict[str, Any]
Variables = dict[str, tuple[tuple[str, ...], NDArray]]  # each array with the names of its dimensions


def write(path: str | os.PathLike[str], document: Document, groups: Mapping[str, Variables]) -> None:
    body = off_the_main_thread(lambda: _encode(document, groups))
    with replacing(path) as file:
        file.write(body)
        file.write(integrity.trailer(body))


def _encode(document: Document, groups: Mapping[str, Variables]) -> bytes:
    import h5netcdf
    import h5py

    text = json.dumps(document, default=lambda value: value.tolist())
    with h5py.File(secrets.token_hex(16), "w", driver="core", backing_store=False, track_order=True) as memory:
        with h5netcdf.File(memory, "w") as root:
            root.attrs.update(bayesglm_format=FORMAT_VERSION, bayesglm_version=__version__, specification=text)
            for name, variables in groups.items():
                if variables:
                    _write_group(root.create_group(name), variables)
        memory.flush()
        return memory.id.get_file_image()


def _write_group(group: Any, variables: Variables) -> None:
    import h5py

    group.dimensions = {dim: size for dims, values in variables.values() for dim, size in zip(dims, values.shape)}
    for name, (dims, values) in variables.items():
        if values.dtype.kind in "OU":
            # These only label the draws for ArviZ. The exact labels, which may not be C strings, are in the document.
            labels = [str(label).replace("\0", "\\0").encode(errors="backslashreplace").decode() for label in values]
            group.create_variable(name, dims, h5py.string_dtype(), np.array(labels, object))
        elif values.dtype == bool:
            group.create_variable(name, dims, data=values.astype(np.int8)).attrs["dtype"] = "bool"
        else:
            variable = group.create_variable(name, dims, data=values)
            if not values.flags.c_contiguous:
                variable.attrs["memory_order"] = memory_order(values)


def memory_order(values: NDArray) -> NDArray:
    """The axes, from the slowest to the fastest. Sums follow this order, so it decides their last digit."""
    return np.argsort(np.negative(values.strides), kind="stable")


def laid_out(values: NDArray, order: Any) -> NDArray:
    return np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order))


class Record(dict[str, Any]):
    """A part of a file, which remembers the keys that were looked up in it."""

    def __init__(self, *items: Any) -> None:
        super().__init__(*items)
        self.asked: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return super().get(key, default)


Arrays = Record  # by path, such as "fit/parameters"


def _unread(part: Any, path: str = "") -> Iterator[str]:
    """The keys that were passed over. A record in which none was looked up was taken whole."""
    children = part.items() if isinstance(part, Record) else enumerate(part) if isinstance(part, list) else ()
    for key, child in children:
        if isinstance(part, Record) and part.asked and key not in part.asked:
            yield from [] if key == NOTES else [f"{path}{key}"]
        elif isinstance(child, Record | list):
            yield from _unread(child, f"{path}{key}.")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[tuple[Document, Arrays, int]]:
    """The file's contents and version. Whatever fails while the block interprets them is a fault of the file.

    The block must read every key and array, or else a later release has saved a part of the model that it would lose.
    """
    refusal = f"cannot load {show(os.fspath(path))}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if not file.peek().startswith(b"\x89HDF"):
                raise BayesGLMError("it is not a file that bayesglm saved; load() reads what a result's save() wrote")
            document, arrays, version = off_the_main_thread(partial(_decode, file.read()))
        yield document, arrays, version
        spare = {name for name in arrays if name.partition("/")[0] in SPARE_GROUPS}
        if unknown := [*_unread(document), *sorted(arrays.keys() - arrays.asked - spare)]:
            raise BayesGLMError(
                f"it holds {listing(unknown)}, which bayesglm {__version__} does not know; upgrade bayesglm"
            )
    except BayesGLMError as error:
        raise BayesGLMError(f"{refusal}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BayesGLMError(f"{refusal}: {error.strerror}") from None
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError) as error:
        raise BayesGLMError(
            f"{refusal}: the file is truncated or damaged, or another program has changed it; copy it or save it again"
        ) from error


def _decode(content: bytes) -> tuple[Document, Arrays, int]:
    import h5py

    if b"bayesglm" not in content:
        raise BayesGLMError(
            "it is a netCDF or HDF5 file, but not one that bayesglm saved (try xarray or ArviZ), or else it is "
            "truncated or damaged"
        )
    if not (is_whole := integrity.has_digest(content)):
        integrity.check_format_1(content)
    with h5py.File(h5py.h5f.open_file_image(content)) as root:
        version, text = root.attrs["bayesglm_format"].item(), root.attrs["specification"]
        if not is_whole and (version != 1 or zlib.crc32(text.encode()) != root.attrs["specification_crc32"]):
            raise integrity.DamageError("the specification does not match its checksum")
        if version > FORMAT_VERSION:
            raise BayesGLMError(
                f"it has the format version {version}, which is newer than the {FORMAT_VERSION} that bayesglm "
                f"{__version__} reads; upgrade bayesglm"
            )
        datasets = {f"{group}/{name}": dataset for group in root for name, dataset in root[group].items()}
        # A scale is a dimension or its labels, which the document has too.
        arrays = Arrays((name, _values(dataset, content)) for name, dataset in datasets.items() if not dataset.is_scale)
    return json.loads(text, object_hook=Record if is_whole else None), arrays, version


def _values(dataset: Any, content: bytes) -> NDArray:
    if dataset.fletcher32:
        integrity.check_chunks(dataset, content)
    values = dataset[...].astype(bool) if "dtype" in dataset.attrs else dataset[...]
    return laid_out(values, np.ravel(dataset.attrs.get("memory_order", range(values.ndim))))


def number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so these are spelt as text."""
    return value if value is None or math.isfinite(value) else str(value)
