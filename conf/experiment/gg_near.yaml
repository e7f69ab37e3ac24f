# @package _global_
# The near network alone.
defaults:
  - override /model: mlp
selection: {z_min: 0.0, z_max: 0.27, mag_max: 21}
