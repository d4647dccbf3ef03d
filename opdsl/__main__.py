"""The `opdsl` command is the whole process, and so may tune it as a library may not."""

import gc
import os
from typing import cast

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def script() -> None:
    # Nearly every object lives to the end, so collecting finds nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # An idle OpenBLAS thread spins for 2^this cycles. The default takes a core for 50 ms.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    from opdsl.cli import main

    try:
        main(prog_name="opdsl")
    except SystemExit as end:
        # Files are closed and click has flushed. Unloading takes longer than a small case does.
        os._exit(cast(int, end.code))


if __name__ == "__main__":
    script()
