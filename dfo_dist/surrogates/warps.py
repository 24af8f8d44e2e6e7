"""One family of transforms, for variables and for outputs: (exp(bend·s) − 1) / bend, and its inverse.

With a bend of zero it changes nothing. It turns a logarithm into its value, and its inverse does the opposite.
"""

from dfo_dist.problem.arrays import Tensor, namespace

STEEPEST = 30.0  # of bend·s, so that far points do not overflow


def warp(values: Tensor, bend: Tensor) -> tuple[Tensor, Tensor]:
    """The transform, and its slope."""
    ratios, slopes, _ = _parts(values, bend)
    return values * ratios, slopes


def by_bend(values: Tensor, bend: Tensor) -> Tensor:
    """The transform's derivative by its bend."""
    xp, (ratios, slopes, exponents) = namespace(values), _parts(values, bend)
    return values**2 * xp.where(xp.abs(exponents) > 1e-5, (slopes - ratios) / exponents, 0.5)


def unwarp(values: Tensor, bend: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse, and the logarithm of the transform's slope there."""
    xp, products = namespace(values), bend * values + 1e-300
    logarithms = xp.log1p(products)
    return values * (logarithms / products), logarithms


def _parts(values: Tensor, bend: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    xp = namespace(values)
    exponents = xp.clip(bend * values, -STEEPEST, STEEPEST) + 1e-300
    growths = xp.expm1(exponents)
    return growths / exponents, growths + 1, exponents
