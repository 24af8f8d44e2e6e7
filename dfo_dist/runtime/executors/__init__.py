"""The places that run evaluations and training jobs."""
