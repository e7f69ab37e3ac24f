# @package _global_
# The near network for luminous red galaxies.
defaults: [gg_near, _self_]
selection: {lrg: auto}
