kind: mixture_ensemble
members: 4
components: 12
layers: 4
learning_rate: 0.02
outside_fraction: 0.01
# These adapt to the number of training rows.
hidden: null
epochs: null
batch_size: null
weight_decay: null
noise: null
