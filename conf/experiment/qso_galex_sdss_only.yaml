# @package _global_
# The same objects as qso_galex, without the ultraviolet.
defaults: [qso_knn_grid, _self_]
galex: require
