"""How much memory a call takes."""

import tracemalloc


def peak_bytes(call):
    """The most that it holds at once. A first call counts what compiling takes, too."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def warm_peak_bytes(call):
    call()  # compiles
    return peak_bytes(call)
