"""Thin adapters for other frameworks. Each needs the extra of its name."""
