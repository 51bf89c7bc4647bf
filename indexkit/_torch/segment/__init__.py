"""The segment calls, as operators."""
