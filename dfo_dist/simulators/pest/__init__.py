"""A PEST or PEST++ set-up as it stands."""

from dfo_dist.simulators.pest.case import PestCase

__all__ = ["PestCase"]
