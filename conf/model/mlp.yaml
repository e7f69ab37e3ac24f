kind: mlp
hidden: 24
ard: true
max_rounds: 60
tol: 5.0e-4
outside_fraction: 0.01
