"""Operations on buffers: each lowers its arguments and launches one or more kernels."""
