kind: mlp_classifier
hidden: 18
threshold: 0.25
ard: true
max_rounds: 60
tol: 1.0e-4
outside_fraction: 0.01
