# @package _global_
# The two-step model on luminous red galaxies.
defaults: [gg, _self_]
selection: {lrg: auto}
model: {far: {hidden: 25}}
