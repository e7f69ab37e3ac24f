# @package _global_
# The colour-redshift relation.
defaults:
  - override /data: simulated_quasars
  - override /model: czr
