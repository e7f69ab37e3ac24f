kind: two_step
classifier: {kind: mlp_classifier, hidden: 18, ard: true, max_rounds: 60, tol: 1.0e-4}
near: {kind: mlp, hidden: 24, ard: true, max_rounds: 60, tol: 5.0e-4}
far: {kind: mlp, hidden: 24, ard: true, max_rounds: 60, tol: 5.0e-4}
beyond: {kind: mlp_classifier, hidden: 18, ard: true, max_rounds: 60, tol: 1.0e-4}
boundary: 0.25
near_range: [0.0, 0.27]
far_range: [0.23, 0.5]
reliable_range: [0.01, 0.48]
correction_degrees: [4, 5]
outside_fraction: 0.01
