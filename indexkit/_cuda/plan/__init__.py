"""Python that chooses kernels, packs their arguments and launches them."""
