"""The steps of segment reductions and of their gradients."""
