# @package _global_
# The mixture ensemble on the general galaxy sample.
selection: {z_max: 0.5, mag_max: 21}
