"""Gives every timed load the same start."""

import mmap

MADV_POPULATE_WRITE = 23


def touch_free(size: int) -> None:
    """A virtual machine may hand free pages back to its host, which makes their next use slow."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        pages.madvise(MADV_POPULATE_WRITE)
