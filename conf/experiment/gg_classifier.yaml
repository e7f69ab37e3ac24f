# @package _global_
# The near/far classifier alone.
defaults:
  - override /model: mlp_classifier
selection: {z_max: 0.5, mag_max: 21}
