kind: mlp
hidden: 24
ard: true
max_rounds: 60
tol: 1.0e-3
outside_fraction: 0.01
