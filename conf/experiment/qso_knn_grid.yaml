# @package _global_
# The k/p grid, over ten random splits.
defaults:
  - override /data: simulated_quasars
  - override /model: knn
  - override /search: grid
split: {repeats: 10}
