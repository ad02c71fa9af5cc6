"""Whether a file's bytes are those that were written. HDF5 may misread or never finish reading others."""

import hashlib
import itertools
import math
import re
from typing import Any

MARK = b"\nbayesglm sha256 "
TRAILER_BYTES = len(MARK) + 64 + 1  # the digest in hexadecimal, and a line's end
FLETCHER_BYTES = 4
HEAP, NODE = b"GCOL\x01", b"TREE\x01"  # how HDF5 begins a heap of text, and a node in an index of chunks
NODE_BYTES = 2096  # the least that such a node takes


class DamageError(ValueError):
    """The file is not as it was written."""


def trailer(body: bytes | memoryview) -> bytes:
    """What follows the HDF5 file from format 2 on. HDF5 knows its own length, so other readers ignore it."""
    return MARK + hashlib.sha256(body).hexdigest().encode() + b"\n"


def has_digest(content: bytes) -> bool:
    return content[-TRAILER_BYTES:] == trailer(memoryview(content)[:-TRAILER_BYTES])


def _integer(content: bytes, start: int, size: int) -> int:
    return int.from_bytes(content[start : start + size], "little")


def check_format_1(content: bytes) -> None:
    """Format 1 has no digest, and HDF5 no checksum for the heaps that hold its text.

    A heap is a header of 16 bytes and then objects, which must fill it exactly: HDF5 walks them by their stated sizes,
    and loops for ever on a size of zero.
    """
    if b"specification_crc32" not in content:  # an attribute that later formats lack
        raise DamageError("the digest does not match")

    for heap in re.finditer(HEAP, content):
        position, end = heap.start() + 16, heap.start() + _integer(content, heap.start() + 8, 8)
        if end > len(content):  # no heap, or one that HDF5 refuses by itself
            continue
        while position + 16 <= end:
            index, size = _integer(content, position, 2), _integer(content, position + 8, 8)
            position += 16 + size + -size % 8 if index else size  # object 0 is the free space, header included
            if position > end or not (index or position == end):
                raise DamageError("a heap's objects do not fill it")


def check_chunks(dataset: Any, content: bytes) -> None:
    """In format 1 each chunk has a checksum, but a damaged index can skip that, or lose a chunk, which reads as 0."""
    for corner in itertools.product(*map(range, [0] * dataset.ndim, dataset.shape, dataset.chunks)):
        skipped_filters, chunk = dataset.id.read_direct_chunk(corner)  # which raises if it is lost
        if skipped_filters or len(chunk) != dataset.dtype.itemsize * math.prod(dataset.chunks) + FLETCHER_BYTES:
            raise DamageError("the index of chunks is damaged")
        # Zeros pass the checksum, and a damaged address finds them in the unused part of a node or a heap.
        if not any(chunk) and _is_in_a_structure(content, dataset.id.get_chunk_info_by_coord(corner).byte_offset):
            raise DamageError("a chunk's address is damaged")


def _is_in_a_structure(content: bytes, address: int) -> bool:
    node, heap = content.rfind(NODE, 0, address), content.rfind(HEAP, 0, address)
    return 0 <= node > address - NODE_BYTES or 0 <= heap > address - _integer(content, heap + 8, 8)
