"""Segment reductions. A *fold* takes terms into a state, and a walk brings them to it."""
