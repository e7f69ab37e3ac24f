kind: czr
bin_width: null # 0.05, or a fiftieth of a short range
min_count: 25
outside_fraction: 0.01
