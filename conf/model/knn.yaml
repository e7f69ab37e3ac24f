kind: knn
k: 22
p: 4
scaling: standard # minmax or none
bags: 0
bag_fraction: 0.8
search: auto # tree, faiss or torch
outside_fraction: 0.01
