"""Optimizers that use the geometry of the quantum state. They need no Lightning."""

from .natural_gradient import NaturalGradient
