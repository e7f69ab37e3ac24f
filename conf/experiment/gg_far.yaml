# @package _global_
# The far network alone.
defaults:
  - override /model: mlp
selection: {z_min: 0.23, z_max: 0.5, mag_max: 21}
