# @package _global_
# The galaxy paper's Table 2, for the groups of columns in ablation.groups.
defaults:
  - override /model: mlp
selection: {z_max: 0.5, mag_max: 21}
ablation: {repeats: 5}
