"""Replacing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bayesglm.errors import BayesGLMError, show


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. It keeps an old file's permissions."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    refusal = f"cannot write {show(os.fspath(path))}"
    draft = target.parent / f".bayesglm-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise BayesGLMError(f"{refusal}: it is {'read-only' if target.is_file() else 'not a regular file'}")
        file = draft.open("x+b")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BayesGLMError(f"{refusal}: {error.strerror or error}") from error
