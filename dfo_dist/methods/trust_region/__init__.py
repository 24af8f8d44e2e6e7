"""The default method: a trust region on a Taylor model, with trial steps and their perturbations in one batch."""

from dfo_dist.methods.trust_region.method import TrustRegion
from dfo_dist.methods.trust_region.settings import TrustRegionSettings

__all__ = ["TrustRegion", "TrustRegionSettings"]
