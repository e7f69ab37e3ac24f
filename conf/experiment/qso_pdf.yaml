# @package _global_
# The mixture ensemble on quasars.
defaults:
  - override /data: simulated_quasars
