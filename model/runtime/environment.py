"""Environment variables that torch's native libraries read. Imports no torch, and keeps any value that the user set."""

import os


def configure_thread_spinning() -> None:
    """Limit how long torch's idle threads spin. This has an effect only before torch is first imported.

    Unlimited spinning makes two processes on the same cores up to nine times as slow. This spin count causes no
    slowdown on an otherwise idle machine.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "15000")


def configure_kernel_caches() -> None:
    """Limit the caches of compiled CPU kernels. This has an effect only before the first kernel is compiled.

    A bfloat16 kernel takes 0.5 MB to keep and 1 ms to compile again. By default, two caches keep 1,024 each.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "512")
