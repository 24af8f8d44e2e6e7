"""Benchmarks of dfo_dist. Run `python -m benchmarks --help` in a checkout."""
