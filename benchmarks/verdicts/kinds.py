"""The kinds of problem. Each makes a case from a random generator, as a scalar or as a fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.optimize import Bounds, minimize

from benchmarks.verdicts.cases import Case, failing, fitted, jumping, moved, noisy, printed
from dfo_dist.problem import Array


def _axes(rng: Generator, n: int, condition: float) -> Array:
    return np.linalg.qr(rng.standard_normal((n, n))).Q * np.geomspace(1, condition**0.5, n)


def _bowl(rng: Generator, n: int, condition: float = 30, least: float | None = None) -> Case:
    """Convex, coupled, and neither quadratic nor symmetric."""
    axes, answer = _axes(rng, n, condition), rng.uniform(-2, 2, n)
    skew = rng.uniform(0.1, 0.6, n) * rng.choice([-1, 1], n) / np.linalg.norm(axes, axis=0)
    least = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 2) if least is None else least

    def model(x: Array) -> Array:
        z = (x - answer) @ axes
        return np.array([least + (z**2).sum() / 2 + ((np.expm1(skew * z) / skew) ** 2).sum() / 2])

    return Case(model, answer + rng.uniform(0.3, 1.5, n) * rng.choice([-1, 1], n), answer)


def _fit(rng: Generator, n: int, condition: float = 30, error: float = 0.05) -> Case:
    """Saturating responses to mixtures of positive factors, measured with this error."""
    m = int(rng.integers(2 * n + 6, 8 * n + 20))
    mix = rng.standard_normal((m, n)) @ (_axes(rng, n, condition) / condition**0.5).T
    truth, base = rng.uniform(-0.7, 0.7, n), rng.uniform(12, 60, m)

    def model(x: Array) -> Array:
        return base + 4 * np.arcsinh(mix @ np.exp(x) / 4)

    measured = model(truth) + error * rng.standard_normal(m)
    return fitted(Case(model, truth + rng.uniform(0.2, 0.7, n) * rng.choice([-1, 1], n), truth, measured))


def smooth(rng: Generator, squares: bool) -> Case:
    return (_fit if squares else _bowl)(rng, int(rng.integers(1, 9)))


def ill_conditioned(rng: Generator, squares: bool) -> Case:
    n, condition = int(rng.integers(2, 7)), 10 ** rng.uniform(4, 8)
    return _fit(rng, n, condition, 0.05 / condition**0.5) if squares else _bowl(rng, n, condition, rng.choice([0, 3]))


def zero_minimum(rng: Generator, squares: bool) -> Case:
    n = int(rng.integers(1, 9))
    return _fit(rng, n, error=0) if squares else _bowl(rng, n, least=0)


def valley(rng: Generator, squares: bool) -> Case:
    n, steepness = int(rng.integers(2, 4)), rng.uniform(3, 20)

    def model(x: Array) -> Array:
        residuals = np.r_[steepness * (x[1:] - x[:-1] ** 2), 1 - x[:-1]]
        return residuals if squares else np.array([residuals @ residuals])

    return Case(model, rng.uniform(-1.2, 0.6, n), np.ones(n), np.zeros(2 * n - 2) if squares else None)


def solved_start(rng: Generator, squares: bool) -> Case:
    case = (zero_minimum if rng.random() < 0.6 else smooth)(rng, squares)
    case = replace(case, x0=case.answer)
    return moved(case, -case.answer, np.ones(case.x0.size)) if rng.random() < 0.5 else case


def on_bounds(rng: Generator, squares: bool) -> Case:
    case = (_fit if squares else _bowl)(rng, n := int(rng.integers(2, 7)))
    cut, way = np.arange(n) < rng.integers(1, n), case.x0 - case.answer
    edge = case.answer + way * np.where(cut, 0.3, -4)
    bounds = Bounds(*np.sort([edge, case.x0 + 3 * way], axis=0))
    case = replace(case, options={"bounds": bounds})
    if squares:
        return fitted(case)
    return replace(case, answer=minimize(case.value, case.x0, jac="3-point", bounds=bounds, tol=1e-15).x)


def printed_output(rng: Generator, squares: bool) -> Case:
    return printed(smooth(rng, squares), int(rng.integers(5, 8)))


def solver_jumps(rng: Generator, squares: bool) -> Case:
    return jumping(smooth(rng, squares), rng, 10 ** rng.uniform(-5.5, -2.5))


def additive_noise(rng: Generator, squares: bool) -> Case:
    n = int(rng.integers(1, 6))
    case = _fit(rng, n, error=rng.choice([0, 0.05])) if squares else _bowl(rng, n, least=rng.choice([0, 7]))
    return noisy(case, rng, additive=10 ** rng.uniform(-3, -1.7 if squares else -1))


def relative_noise(rng: Generator, squares: bool) -> Case:
    n = int(rng.integers(1, 6))
    case = _fit(rng, n) if squares else _bowl(rng, n, least=rng.choice([0, 1, 4]))
    return noisy(case, rng, relative=10 ** rng.uniform(-5, -3.5) if squares else 10 ** rng.uniform(-4, -2))


def far_origin(rng: Generator, squares: bool) -> Case:
    """A peak whose place is a wavelength, a date or a temperature. Half are noisy, and a third have an `x_scale`."""
    t, n = np.linspace(-10, 10, 41), 3 if squares else int(rng.integers(2, 4))

    def peak(x: Array) -> Array:
        return x[2] / (1 + ((t - x[0]) / x[1]) ** 2)

    def well(x: Array) -> Array:
        return np.array([101 - 100 * np.exp(-((x - 2) ** 2).sum() / 4.5)])

    offsets = rng.uniform(0.3, 0.8, n) * rng.choice([-1, 1], n)
    case = Case(well, 2 + offsets, np.full(n, 2.0))
    if squares:
        truth = np.array([0, 2, 10.0])
        case = fitted(Case(peak, truth + offsets, truth, peak(truth) + 0.1 * rng.standard_normal(t.size)))
    case = noisy(case, rng, additive=0.01 if squares else 0.1) if rng.random() < 0.5 else case
    unit = 10 ** rng.uniform(-2, 3, n)
    case = moved(case, unit * 10 ** rng.uniform(2, 6) * (np.arange(n) == 0), unit)
    return replace(case, options={"x_scale": unit}) if rng.random() < 1 / 3 else case


def shifted(rng: Generator, squares: bool) -> Case:
    case = smooth(rng, squares)
    n = case.x0.size
    return moved(case, 10 ** rng.uniform(1, 5, n) * (rng.random(n) < 0.7), np.ones(n))


def zero_start(rng: Generator, squares: bool) -> Case:
    """Every variable starts at zero, and the first one's true size is tiny or huge."""
    case = (_fit if squares else _bowl)(rng, n := int(rng.integers(1, 5)))
    unit = np.where(np.arange(n) == 0, 10 ** rng.choice([rng.uniform(-9, -4), rng.uniform(4, 11)]), 1)
    return moved(case, -unit * case.x0, unit)


def plateau(rng: Generator, squares: bool) -> Case:
    """A rise whose rate no longer matters once it is large, from a start that invites a long step in the rate."""
    t, truth = np.array([1, 2, 3, 4, 5, 7, 10, 12.0]), np.array([rng.uniform(100, 300), rng.uniform(0.3, 0.7)])

    def rise(x: Array) -> Array:
        return x[0] * -np.expm1(-x[1] * t)

    x0 = np.array([rng.uniform(1, 30), rng.uniform(1, 3)])
    case = fitted(Case(rise, x0, truth, rise(truth) + 5 * rng.standard_normal(t.size)))
    return case if squares else Case(lambda x: np.array([case.value(x)]), x0, case.answer)


def kink(rng: Generator, squares: bool) -> Case:
    """A bowl with a penalty or with absolute values, whose minimum is on the kink. Half are printed to 7 digits."""
    bowl = _bowl(rng, n := int(rng.integers(2, 5)), 10, 2)
    normals = _axes(rng, n, 4).T[: rng.integers(1, n + 1)] * rng.uniform(1, 5)
    tilts = rng.uniform(-0.8, 0.8, len(normals))

    def model(x: Array) -> Array:
        across = normals @ (x - bowl.answer)
        return bowl.model(x) + np.abs(across).sum() + tilts @ across

    case = replace(bowl, model=model)
    return printed(case, 7) if rng.random() < 0.5 else case


def edge(rng: Generator, squares: bool) -> Case:
    """The least value that can be computed lies on the edge of a half-space in which the simulation fails."""
    case = (_fit if squares else _bowl)(rng, n := int(rng.integers(1, 4)))
    way = case.x0 - case.answer
    normal = way * (np.arange(n) == 0 if rng.random() < 0.4 else rng.uniform(0.2, 1, n))
    offset = normal @ (case.answer + 0.3 * way)
    side = {"type": "ineq", "fun": lambda x: normal @ x - offset}
    answer = minimize(case.value, case.x0, method="SLSQP", jac="3-point", constraints=side, tol=1e-14).x
    return replace(failing(case, lambda x: bool(normal @ x < offset)), answer=answer)


def flaky(rng: Generator, squares: bool) -> Case:
    return failing(smooth(rng, squares), lambda _: rng.random() < 0.1)


def product(rng: Generator, squares: bool) -> Case:
    """Only the product of the first two parameters matters. The output is exact, printed or noisy."""
    t, truth = np.linspace(0, 1, 25), rng.uniform([1, 2, 1], [3, 4, 2])

    def decay(x: Array) -> Array:
        return x[0] * x[1] * np.exp(-x[2] * t)

    measured = decay(truth) + 0.04 * rng.standard_normal(t.size)
    case = fitted(Case(decay, truth * rng.uniform(0.6, 1.4, 3), truth, measured, undetermined=(0, 1)))
    return [case, printed(case, 6), noisy(case, rng, additive=0.005)][rng.integers(3)]


def rounded_input(rng: Generator, squares: bool) -> Case:
    """The first variable is written as a whole number."""
    case = (_fit if squares else _bowl)(rng, n := int(rng.integers(2, 5)))
    unit = np.where(first := np.arange(n) == 0, rng.uniform(3, 12), 1)
    case = moved(case, first * rng.uniform(0, 8), unit)

    def quantize(x: Array) -> Array:
        return np.where(first, np.round(x), x)

    def best_with(whole: float) -> Array:
        rest = minimize(lambda x: case.value(np.r_[whole, x]), case.answer[1:], jac="3-point", tol=1e-12).x
        return np.r_[whole, rest]

    answer = min(map(best_with, np.floor(case.answer[0]) + np.arange(2)), key=case.value)
    return replace(case, x0=quantize(case.x0), answer=answer, options={"quantize": quantize})


Kind = Callable[[Generator, bool], Case]
EITHER_FORM: list[Kind] = [
    *(smooth, ill_conditioned, zero_minimum, valley, solved_start, on_bounds, printed_output, solver_jumps),
    *(additive_noise, relative_noise, far_origin, shifted, zero_start, plateau, edge, flaky, rounded_input),
]
KINDS = {
    f"{kind.__name__.replace('_', '-')}/{'least-squares' if squares else 'scalar'}": (kind, squares)
    for kind, squares in [
        *((each, form) for each in EITHER_FORM for form in (False, True)),
        (kink, False),
        (product, True),
    ]
}
