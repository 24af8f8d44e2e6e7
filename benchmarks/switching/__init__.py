"""Whether set-ups made for PEST, SciPy and Dakota work as they stand."""
