"""Lightning modules, data modules and monitors, and building a run from a config."""

from .data import ArrayData, SklearnData
from .monitors.gradients import GradientVarianceMonitor
from .monitors.qfim import QFIMMonitor
from .natural_gradient import NaturalGradientCallback
from .noise import EvaluationNoise, NoiseSchedule
from .presets import HybridClassifier, HybridRegressor, IdentityLearning, IsingGroundState, LayerOptions
from .tasks import Classifier, CostMinimizer, Regressor, Task
from .trainer import Trainer

__all__ = [
    "ArrayData",
    "Classifier",
    "CostMinimizer",
    "EvaluationNoise",
    "GradientVarianceMonitor",
    "HybridClassifier",
    "HybridRegressor",
    "IdentityLearning",
    "IsingGroundState",
    "LayerOptions",
    "NaturalGradientCallback",
    "NoiseSchedule",
    "QFIMMonitor",
    "Regressor",
    "SklearnData",
    "Task",
    "Trainer",
]
