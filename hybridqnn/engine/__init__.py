"""Plans a circuit once, and runs the plan and its derivatives."""

from .autograd import torch_backend_only
from .memory import memory_budget

__all__ = ["memory_budget", "torch_backend_only"]
