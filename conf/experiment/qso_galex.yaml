# @package _global_
# The grid, with GALEX's ultraviolet colours.
defaults: [qso_knn_grid, _self_]
galex: use
