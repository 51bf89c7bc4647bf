"""`@cuda.jit` kernels and device functions. A factory closes each over what it compiles in."""
