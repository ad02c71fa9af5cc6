"""Replacing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bayesglm.errors import BayesGLMError, show

DESCRIPTORS = "/proc/self/fd"


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes even if the process is killed. Only Linux has them, and not on every file system."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(DESCRIPTORS):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. It keeps an old file's permissions."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    refusal = f"cannot write {show(os.fspath(path))}"
    draft = target.parent / f".bayesglm-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise BayesGLMError(f"{refusal}: it is {'read-only' if target.is_file() else 'not a regular file'}")
        try:
            unnamed = _unnamed_file(target.parent)
            with unnamed or draft.open("x+b") as file:
                location = f"{DESCRIPTORS}/{file.fileno()}" if unnamed else draft
                if target.exists():
                    shutil.copymode(target, location)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if unnamed:  # a descriptor, unused beside a full path, makes Python call linkat, which follows the link
                    os.link(location, draft, src_dir_fd=file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BayesGLMError(f"{refusal}: {error.strerror or error}") from error
