# @package _global_
# The far network for luminous red galaxies.
defaults: [gg_far, _self_]
selection: {lrg: auto}
model: {hidden: 25}
