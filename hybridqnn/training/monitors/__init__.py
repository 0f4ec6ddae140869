"""Callbacks that log diagnostics of every quantum layer, and leave the training untouched."""
