"""Memory and thread settings for a process that is ours alone. The library never touches them."""

import ctypes
import gc
import os
import platform

_OBJECTS_A_COLLECTION = 50_000
"""At Python's 700, the collector keeps going over all that the imports have made."""
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MALLOC = {_TRIM_THRESHOLD: 128 << 20, _TOP_PAD: 64 << 20, _MMAP_THRESHOLD: 32 << 20}
"""Or glibc returns each batch's arrays to the kernel, and the threads wait on its page faults."""


def tune_process() -> None:
    # Each worker has a core already, and BLAS's own threads would spin while they wait for one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, size in _MALLOC.items():
            mallopt(setting, size)
