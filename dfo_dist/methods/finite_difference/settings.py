"""The settings of the finite-difference method."""

import numbers
from dataclasses import dataclass

from dfo_dist.methods.stopping import check_tolerance
from dfo_dist.surrogates.models import ACTIVATIONS, KERNELS


@dataclass(frozen=True, kw_only=True)
class FiniteDifferenceSettings:
    """Rarely needed settings of `method="fd"`.

    Parameters
    ----------
    published
        Run the paper's algorithm exactly, and not the parallel form. It takes no bounds and ignores scale and noise.
    sobolev
        Train the surrogate on finite-difference gradients as well as values.
    kernel, activation
        Of the RBF ("gaussian", "multiquadric", "cubic") and of the network ("softplus", "silu", "sigmoid").
    overlap
        Keep evaluating while the surrogate trains. The published algorithm always waits.
    training_iterations
        The most L-BFGS iterations in one fit of the network, rounded up to a multiple of 10. By default, 1,000
        in the published algorithm and 200 in the parallel form.
    tolerance
        The published algorithm's ε, on the norm of the gradient.
    ftol
        The parallel form's tolerance, as in `TrustRegionSettings`.
    """

    published: bool = False
    sobolev: bool = True
    kernel: str = "gaussian"
    activation: str = "softplus"
    overlap: bool = True
    training_iterations: int | None = None
    tolerance: float = 1e-5
    ftol: float | None = None

    def __post_init__(self) -> None:
        for name, choices in {
            "kernel": KERNELS,
            "activation": ACTIVATIONS,
            **dict.fromkeys(("published", "sobolev", "overlap"), (True, False)),
        }.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        check_tolerance("ftol", 0 if self.ftol is None else self.ftol)
        iterations = self.training_iterations
        if iterations is not None and not (isinstance(iterations, numbers.Integral) and iterations >= 1):
            raise ValueError(f"training_iterations must be a positive whole number, not {iterations!r}")
        if not isinstance(self.tolerance, numbers.Real) or not 0 < self.tolerance < float("inf"):
            raise ValueError(f"tolerance must be a positive number, not {self.tolerance!r}")
