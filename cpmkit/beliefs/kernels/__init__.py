"""The compiled filter. Import late."""

from cpmkit.beliefs.kernels.jumps import chance_at
from cpmkit.beliefs.kernels.kalman import age, update
from cpmkit.beliefs.kernels.loads import BEFORE, SHARED_GAIN
from cpmkit.beliefs.kernels.log import record, triangulate
from cpmkit.beliefs.kernels.queries import among, marginals, project, variances
from cpmkit.beliefs.kernels.statistics import echoes, own_evidence, residuals

__all__ = [
    "BEFORE",
    "SHARED_GAIN",
    "age",
    "among",
    "chance_at",
    "echoes",
    "marginals",
    "own_evidence",
    "project",
    "record",
    "residuals",
    "triangulate",
    "update",
    "variances",
]
