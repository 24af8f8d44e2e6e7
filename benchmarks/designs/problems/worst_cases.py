"""Minimax problems. An error of either sign counts as two outputs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.designs.problems.design import Design, pose
from dfo_dist.problem import Array


def _largest(outputs: Callable[[Array], ArrayLike], *box: ArrayLike) -> Design:
    return pose(lambda x: (outputs(x), []), *box)


def _both_signs(errors: Array) -> Array:
    return np.r_[errors, -errors]


def rosen_suzuki() -> Design:
    squares = np.array([[1, 1, 2, 1], [1, 1, 1, 1], [1, 2, 1, 2], [2, 1, 1, 0]])
    slopes = np.array([[-5, -5, -21, 7], [1, -1, 1, -1], [-1, 0, 0, -1], [2, -1, 0, -1]])

    def outputs(x: Array) -> Array:
        terms = squares @ x**2 + slopes @ x - [0, 8, 10, 5]
        return terms[0] + 10 * np.r_[0, terms[1:]]

    return _largest(outputs, np.zeros(4))


def brown_dennis() -> Design:
    t = np.arange(1, 21) / 5
    return _largest(
        lambda x: (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2, [25, 5, -5, -1]
    )


def rational() -> Design:
    """Approximates the exponential function."""
    t = np.linspace(-1, 1, 21)
    return _largest(lambda x: _both_signs((x[0] + x[1] * t) / (1 + x[2] * t + x[3] * t**2) - np.exp(t)), [0.5, 0, 0, 0])


def decays() -> Design:
    """Two exponentials approximate a hyperbola."""
    t = np.linspace(0, 8, 33)
    return _largest(lambda x: _both_signs(np.exp(-np.outer(t, x[2:])) @ x[:2] - 1 / (1 + t)), [1, 1, 0.5, 3], 0.01, 10)


def transformer() -> Design:
    """Bandler's three lines that match 10 Ω to 1 Ω: the length and impedance of each, and the reflection in a band."""
    frequencies = np.linspace(0.5, 1.5, 11)

    def outputs(x: Array) -> Array:
        seen = 10.0
        for length, impedance in x.reshape(3, 2)[::-1]:
            turn = 1j * np.tan(np.pi / 2 * length * frequencies)
            seen = impedance * (seen + impedance * turn) / (impedance + seen * turn)
        return abs((seen - 1) / (seen + 1))

    return _largest(outputs, [0.8, 1.5, 1.2, 3, 0.8, 6], 0.2, 12)


def ladder() -> Design:
    """Three coils and three capacitors that match 5 Ω to 1 Ω, and the reflection in a band."""
    s = 1j * np.linspace(0.5, 1.5, 21)

    def outputs(x: Array) -> Array:
        seen = 5.0
        for coil, capacitor in x.reshape(3, 2)[::-1]:
            seen = s * coil + 1 / (s * capacitor + 1 / seen)
        return abs((seen - 1) / (seen + 1))

    return _largest(outputs, [1, 0.6, 2, 0.4, 3, 0.2], 0.02, 10)


def antenna() -> Design:
    """The side lobes of a symmetric array of 15 elements and fixed length, over the places of six pairs."""
    sines = np.sin(np.radians(np.linspace(9, 90, 82)))

    def outputs(x: Array) -> Array:
        return _both_signs(1 + 2 * np.cos(2 * np.pi * np.outer(sines, np.r_[x, 3.5])).sum(axis=1)) / 15

    return _largest(outputs, np.arange(1, 7) / 2, 0.1, 3.5)


def absorbers() -> Design:
    """The response of a machine that carries three tuned masses, over their frequencies and damping ratios."""
    w = np.linspace(0.7, 1.3, 61)[:, None]

    def outputs(x: Array) -> Array:
        coupling = x[:3] ** 2 + 2j * x[3:] * x[:3] * w
        return 1 / abs(1 + 0.02j * w - w**2 * (1 + 0.02 * (coupling / (coupling - w**2)).sum(1, keepdims=True)))[:, 0]

    return _largest(outputs, [0.8, 1, 1.2, 0.15, 0.15, 0.15], np.repeat([0.5, 0.01], 3), np.repeat([1.5, 0.5], 3))


def furnace() -> Design:
    """Twelve radiant heaters should give a strip a profile of temperature, in kelvins."""
    places = np.linspace(0, 1, 45)
    views = 0.12**2 / (0.12**2 + (places[:, None] - np.linspace(0, 1, 12)) ** 2) ** 1.5 / 24
    wanted = 900 + 120 * np.tanh(10 * (places - 0.4))
    return _largest(lambda x: _both_signs((views @ x**4 + 300.0**4) ** 0.25 - wanted), np.full(12, 900), 400, 1400)


def joist() -> Design:
    """The stresses in a propped cantilever of fixed volume under two loads, over 11 depths relative to the first."""
    arms = (np.arange(36) + 0.5) / 36
    moments = np.array([arms**2 / 2, 0.6 * np.maximum(arms - 0.35, 0)])

    def outputs(x: Array) -> Array:
        depths = np.repeat(np.r_[x, 1], 3)
        depths /= depths.mean()
        props = moments @ (arms / depths**3) / np.sum(arms**2 / depths**3)
        return _both_signs(np.ravel(600 * (moments - np.outer(props, arms)) / depths**2))

    return _largest(outputs, np.ones(11), 0.3, 2)
