"""Segment reductions on a GPU."""
