"""Evaluations as Ray tasks, and training on an actor."""
