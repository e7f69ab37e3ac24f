"""Tensor maths and the Lightning modules. Knows nothing of catalogues."""
