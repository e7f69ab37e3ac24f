"""Metrics, splits, searches and the analyses of the two papers."""
