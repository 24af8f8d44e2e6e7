"""The driver; below it the record, the executors, Ray's start and an evaluation's programs."""

import logging

log = logging.getLogger("dfo_dist")
