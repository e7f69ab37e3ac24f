kind: mixture_ensemble
members: 4
components: 12
layers: 4
outside_fraction: 0.01
# These adapt to the number of training rows.
hidden: null
epochs: null
batch_size: null
learning_rate: null
weight_decay: null
noise: null
