"""Array libraries behind one description of memory, the `Buffer`."""
