# @package _global_
# The near network with 18 to 25 hidden units.
defaults: [gg_near, _self_]
report: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.hidden: range(18,26)
