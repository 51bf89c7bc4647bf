"""The CPU engine: serial `nogil` Numba kernels that threads share."""
