"""Segment reductions on the CPU, laid out as the rest of the engine is."""
