"""Settings that save a process of ours half a second. They would be rude in a user's, so imports never make them."""

import atexit
import gc
import sys
import threading

_tuned = threading.local()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def is_own_main_thread() -> bool:
    return hasattr(_tuned, "here")


def tune_own_process() -> None:
    _tuned.here = True
    atexit.register(gc.freeze)  # or ending would first search all of torch's objects for garbage
    import pyarrow as pa

    # pyarrow's first array imports pandas, only to ask whether its argument came from there. It remembers a failure.
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
