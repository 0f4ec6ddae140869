"""The papers' experiments, and the runner that they share with `hybridqnn.studies.sweep`.

Only sweeps load Lightning, which would double the time that each worker process takes to start.
"""

from .hqnet import HQNet
from .jobs import Job
from .overparametrization import Overparametrization
from .report import Report
from .study import Study
from .workers import Failure

__all__ = ["Failure", "HQNet", "Job", "Overparametrization", "Report", "Study"]
