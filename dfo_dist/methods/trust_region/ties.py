"""The last round of a fit whose simulator jumps, as an adaptive solver does when it changes its number of steps.

The points within the tolerance of the smooth minimum are all as good an answer, but lie on different sides of the
jumps. The lowest of a batch of them is returned.
"""

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.trust_region.finishing import Ending, Finish, proposals
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.outlook import Outlook
from dfo_dist.methods.yardsticks import HORIZON
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.samples import Purpose


def break_ties(task: Task, local: Local, negligible: float, count: int, ending: Ending) -> Finish:
    outlook, moves = Outlook.of(local, negligible), np.zeros((count, len(local.x)))
    curvatures, axes = np.linalg.eigh(outlook.hessian[np.ix_(outlook.free, outlook.free)])
    widths = np.minimum(np.sqrt(2 * negligible / np.abs(curvatures)), HORIZON)
    moves[:, outlook.free] = directions(task.rng, count, len(widths)) * widths @ axes.T
    yield proposals(task, local.points(outlook.step + moves), Purpose.GEOMETRY)
    return ending
