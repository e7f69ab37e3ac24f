"""Selections, splits, experiments, metrics and sweeps."""
