# @package _global_
# The mixture ensemble on any catalogue, with no cuts.
defaults:
  - override /model: mixture_ensemble
