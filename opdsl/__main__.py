"""The `opdsl` command is the whole process, and so may tune it as a library may not."""

import atexit
import gc
import os

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def script() -> None:
    # Nearly every object lives to the end, so collecting finds nothing, then or before.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # An idle OpenBLAS thread spins for 2^this cycles. The default takes a core for 50 ms.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    from opdsl.cli import main

    main(prog_name="opdsl")


if __name__ == "__main__":
    script()
