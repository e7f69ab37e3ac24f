# @package _global_
# The mixture ensemble on luminous red galaxies.
defaults: [gg_pdf, _self_]
selection: {lrg: auto}
