"""Lightning modules, data modules and monitors, and building a run from a config."""

from .data import ArrayData, SklearnData
from .file_data import FileData, StateFileData
from .monitors.gradients import GradientVarianceMonitor
from .monitors.landscape import LandscapeMonitor
from .monitors.qfim import QFIMMonitor
from .natural_gradient import NaturalGradientCallback
from .new_data import NewData
from .noise import EvaluationNoise, NoiseSchedule
from .options import LayerOptions
from .presets import HybridClassifier, HybridRegressor, IdentityLearning, IsingGroundState
from .state_data import IsingPhaseData, StateData
from .state_tasks import StateClassifier, StateLearner
from .tasks import Classifier, CostMinimizer, Regressor, Task
from .trainer import Trainer

__all__ = [
    "ArrayData",
    "Classifier",
    "CostMinimizer",
    "EvaluationNoise",
    "FileData",
    "GradientVarianceMonitor",
    "HybridClassifier",
    "HybridRegressor",
    "IdentityLearning",
    "IsingGroundState",
    "IsingPhaseData",
    "LandscapeMonitor",
    "LayerOptions",
    "NaturalGradientCallback",
    "NewData",
    "NoiseSchedule",
    "QFIMMonitor",
    "Regressor",
    "SklearnData",
    "StateClassifier",
    "StateData",
    "StateFileData",
    "StateLearner",
    "Task",
    "Trainer",
]
