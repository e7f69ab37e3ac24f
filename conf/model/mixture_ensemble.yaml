kind: mixture_ensemble
layers: 4
outside_fraction: 0.01
tolerance: 0.004 # the share of the CDE loss that may be given up for faster prediction
optional_errors: false # also learn to do without errors
priors: null # with data.classes or data.filters: the shares of the classes in the catalogue to be predicted, as {star: 0.1}
simulated_rows: 200000 # with data.filters
# These adapt to the number of training rows.
members: null
components: null
hidden: null
epochs: null
batch_size: null
learning_rate: null
weight_decay: null
noise: null # chosen on held-out rows
