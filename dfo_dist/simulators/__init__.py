"""An external program, or a Python function with named parameters, as an objective."""

from dfo_dist.simulators.errors import ProblemError
from dfo_dist.simulators.function import Function
from dfo_dist.simulators.limits import Constraint
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.parameters import Parameter
from dfo_dist.simulators.program import Simulator
from dfo_dist.simulators.simulation import Simulation

__all__ = ["Constraint", "Function", "Output", "Parameter", "ProblemError", "Simulation", "Simulator"]
