"""Optimization methods. They import no Ray, read no clock, print nothing and never call the objective."""
