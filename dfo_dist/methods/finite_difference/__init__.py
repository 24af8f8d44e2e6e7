"""The finite-difference method with a Sobolev-trained surrogate (Taminiau, Massart and Grapiglia, arXiv:2502.07435)."""

from dfo_dist.methods.finite_difference.published import Published
from dfo_dist.methods.finite_difference.relay import Relay
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings

__all__ = ["FiniteDifferenceSettings", "Published", "Relay"]
