# @package _global_
# The quasar paper's weighted neighbours, with k = 22 and p = 4.
defaults:
  - override /data: simulated_quasars
  - override /model: knn
