# @package _global_
# The galaxy paper's two-step model on its general galaxy sample.
defaults:
  - override /model: two_step
selection: {z_max: 0.5, mag_max: 21}
