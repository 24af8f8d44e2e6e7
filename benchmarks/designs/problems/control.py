"""Optimal control by single shooting, with controls that are constant on equal intervals."""

from collections.abc import Callable, Sequence
from math import cos, exp, sin

import numpy as np

from benchmarks.designs.problems.design import Design, Limit, pose
from dfo_dist.problem import Array


def trajectory(
    rates: Callable[..., Sequence[float]], state: Sequence[float], controls: Array, duration: float, steps: int = 1
) -> Array:
    """The state after each interval, by so many steps of the classic Runge–Kutta rule in each."""
    h, states = float(duration) / (len(controls) * steps), []
    for control in controls.tolist():
        for _ in range(steps):
            slopes = [rates(control, *state)]
            for reach in h / 2, h / 2, h:
                slopes.append(rates(control, *[y + reach * k for y, k in zip(state, slopes[-1], strict=True)]))
            state = [y + h / 6 * (a + 2 * (b + c) + d) for y, a, b, c, d in zip(state, *slopes, strict=True)]
        states.append(state)
    return np.array(states)


def oscillator() -> Design:
    """Van der Pol's, brought to rest with a floor under its speed."""

    def rates(force: float, place: float, speed: float, _: float) -> Sequence[float]:
        return speed, (1 - place * place) * speed - place + force, place * place + speed * speed + force * force

    def simulate(x: Array) -> tuple[float, Array]:
        states = trajectory(rates, (1, 0, 0), x, 5)
        return states[-1, 2], np.r_[states[:-1, 1], states[-1, :2]]

    return pose(simulate, np.zeros(20), -1, 1, [Limit(lower=-0.35, count=19), Limit(0, 0, 2)])


def crane() -> Design:
    """A trolley moves 6 m in 7 s with the least effort, and its load swings little and ends at rest."""

    def rates(push: float, _: float, speed: float, angle: float, turning: float) -> Sequence[float]:
        return speed, push, turning, -(9.81 * sin(angle) + push * cos(angle)) / 5

    def simulate(x: Array) -> tuple[float, Array]:
        states = trajectory(rates, (0, 0, 0, 0), x, 7)
        return np.mean(x**2) + np.mean(states[:, 2] ** 2), np.r_[states[:-1, 2], states[:-1, 1], states[-1]]

    limits = Limit(-0.12, 0.12, 17), Limit(upper=1.4, count=17), Limit(6, 6), Limit(0, 0, 3)
    return pose(simulate, np.zeros(18), -1.5, 1.5, limits)


def batch() -> Design:
    """Ray's reactor A → B → C: the temperatures in kelvins that yield the most B, with little C and little A left."""

    def rates(temperature: float, a: float, b: float) -> Sequence[float]:
        made = 4000 * exp(-2500 / temperature) * a * a
        return -made, made - 620e3 * exp(-5000 / temperature) * b

    def simulate(x: Array) -> tuple[float, Array]:
        a, b = trajectory(rates, (1, 0), x, 1, steps=3)[-1]
        return -b, np.r_[1 - a - b, a, np.diff(x)]

    return pose(simulate, np.full(8, 310), 298, 398, [Limit(upper=0.08), Limit(upper=0.35), Limit(-12, 12, 7)])


def orbit() -> Design:
    """Bryson and Ho's transfer to the widest circular orbit: the angles of a constant thrust."""

    def rates(angle: float, radius: float, out: float, along: float, mass: float) -> Sequence[float]:
        push = 0.1405 / mass
        lift = along * along / radius - 1 / (radius * radius)
        return out, lift + push * sin(angle), push * cos(angle) - out * along / radius, -0.0749

    def simulate(x: Array) -> tuple[float, list[float]]:
        radius, out, along, _ = trajectory(rates, (1, 0, 1, 1), x, 3.32, steps=2)[-1]
        return -radius, [out, radius * along**2]

    return pose(simulate, np.linspace(0.5, 5.5, 10), -1, 7, [Limit(0, 0), Limit(1, 1)])
