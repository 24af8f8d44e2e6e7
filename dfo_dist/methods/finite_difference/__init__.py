"""The finite-difference method with a Sobolev-trained surrogate (Taminiau, Massart and Grapiglia, arXiv:2502.07435)."""

from dfo_dist.methods.base import Method, Task
from dfo_dist.methods.finite_difference.published import Published
from dfo_dist.methods.finite_difference.relay import Relay
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings

__all__ = ["FiniteDifference", "FiniteDifferenceSettings"]


def FiniteDifference(task: Task, surrogate: str, settings: FiniteDifferenceSettings) -> Method:
    """The form of the method that `settings` selects."""
    return (Published if settings.published else Relay)(task, surrogate, settings)
