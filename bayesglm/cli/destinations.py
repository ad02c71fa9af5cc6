"""The files that the command writes: checked before the work starts, and replaced whole or not at all."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from bayesglm.errors import BayesGLMError
from bayesglm.storage.atomic import replacing


def check_destinations(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Refuse an output, given by its option, that cannot be written or that would replace an input or an output."""
    taken = {_stream_identity(sys.stdout): "standard output"}
    for source in inputs:
        if source == "-":
            taken[_stream_identity(sys.stdin)] = "the input"
        else:
            path = Path(os.path.expanduser(source))
            taken |= dict.fromkeys(map(_identity, [path, *path.rglob("*")]), "the input")
    for option, name in outputs.items():
        if name is None:
            continue
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if name == "-" or name.endswith(os.sep) or (os.path.lexists(path) and not path.is_file()):
            raise BayesGLMError(f"{option} needs the name of a file, not {name!r}")
        if (identity := _identity(path)) in taken:
            raise BayesGLMError(f"{option} {name} would overwrite {taken[identity]}; choose another name")
        taken[identity] = f"the file of {option}"
        if path.exists() and not os.access(path, os.W_OK):
            raise BayesGLMError(f"cannot write {option} {name}: the file is read-only")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise BayesGLMError(f"cannot write {option} {name} in {path.parent}: {error.strerror}") from None


def _identity(path: Path) -> Any:
    """What all the names of one file share, links included."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _stream_identity(stream: IO[str]) -> Any:
    with contextlib.suppress(OSError):  # a stream in memory has no descriptor
        status = os.fstat(stream.fileno())
        return status.st_dev, status.st_ino


def write_text(name: str, text: str) -> None:
    with replacing(name) as file:
        file.write(text.encode(errors="backslashreplace"))
