"""Benchmarks of the finite-difference method and its surrogates."""
