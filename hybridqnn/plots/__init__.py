"""Figures from plain results."""
