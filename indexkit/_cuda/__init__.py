"""The CUDA engine. It needs numba-cuda, and is imported when a device array is first used."""

from .._arrays.driver import require_extra

require_extra()
