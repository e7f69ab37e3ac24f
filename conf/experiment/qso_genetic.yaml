# @package _global_
# The genetic search for features.
defaults:
  - override /data: simulated_quasars
  - override /model: knn
  - override /search: genetic
