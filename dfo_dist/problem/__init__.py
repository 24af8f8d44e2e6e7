"""One model of the problem: the variables, what is wanted of the outputs, and the evaluations so far."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
