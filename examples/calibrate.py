"""Calibrate five reaction rates of an ODE model to measurements of the thermal isomerization of α-pinene.

The measurements are R. E. Fuguitt and J. E. Hawkins's ("Rate of thermal isomerization of α-pinene in the liquid
phase", J. Am. Chem. Soc. 69, 1947), as Box, Hunter, MacGregor and Erjavec analysed them in 1973 and as the COPS
collection of test problems gives them. The best published fit has a sum of squares of 19.872.
"""

import numpy as np
from scipy.integrate import solve_ivp

import dfo_dist

MINUTES = np.array([1230, 3060, 4920, 7800, 10680, 15030, 22620, 36420])
MEASURED = np.array(  # percent by weight of α-pinene, dipentene, allo-ocimene, pyronene and dimer, at 189.5 °C
    [
        [88.35, 7.3, 2.3, 0.4, 1.75],
        [76.4, 15.6, 4.5, 0.7, 2.8],
        [65.1, 23.1, 5.3, 1.1, 5.8],
        [50.4, 32.9, 6.0, 1.5, 9.3],
        [37.5, 42.7, 6.0, 1.9, 12.0],
        [25.9, 49.1, 5.9, 2.2, 17.0],
        [14.0, 57.4, 5.1, 2.6, 21.0],
        [4.5, 63.1, 3.8, 2.9, 25.7],
    ]
)


def reactions(_time, amounts, k):
    pinene, _, ocimene, _, dimer = amounts
    to_dipentene, to_ocimene, to_pyronene = k[0] * pinene, k[1] * pinene, k[2] * ocimene
    to_dimer = k[3] * ocimene - k[4] * dimer
    return [-to_dipentene - to_ocimene, to_dipentene, to_ocimene - to_pyronene - to_dimer, to_pyronene, to_dimer]


def residuals(k):
    run = solve_ivp(reactions, (0, MINUTES[-1]), [100, 0, 0, 0, 0], "LSODA", MINUTES, args=(k,), rtol=1e-9, atol=1e-9)
    return (run.y.T - MEASURED).ravel()


if __name__ == "__main__":
    result = dfo_dist.least_squares(residuals, x0=[1e-4] * 5, bounds=(0, 1e-2))
    print(result)
    print(f"\nSum of squares: {2 * result.cost:.3f} (published: 19.872)")
    for i, (rate, error) in enumerate(zip(result.x, result.x_errors, strict=True), start=1):
        print(f"k{i} = {rate:.3e} ± {error:.1e} per minute")
