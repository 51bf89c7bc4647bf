"""Benchmarks: an asv suite in `benchmarks/`, and commands that race the peers."""
