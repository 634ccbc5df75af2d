"""Keeping the locator's scratch memory, where glibc would hand it back after every batch."""

import numpy as np

_SCRATCH_BYTES = 10 * 2**20  # a full batch of 3×3×56 frames needs less


def keep_scratch_memory() -> None:
    """Faulting the same pages in again for each batch costs a quarter of the locator's time.

    Freeing a large block makes glibc serve smaller ones from its heap, and keep twice that size free
    (mallopt(3), M_MMAP_THRESHOLD). The second block then maps the pages that batches will use.
    """
    for _ in range(2):
        np.ones(_SCRATCH_BYTES, np.uint8)
