"""`segment_reduce` inside a user's `@njit` function."""
