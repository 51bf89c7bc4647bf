"""Autograd for the segment calls."""
