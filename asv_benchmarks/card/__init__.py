"""What `python -m asv_benchmarks.on_card` is made of."""
