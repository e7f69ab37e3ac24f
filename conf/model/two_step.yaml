kind: two_step
classifier: {kind: mlp_classifier, hidden: 18, ard: true}
near: {kind: mlp, hidden: 24, ard: true}
far: {kind: mlp, hidden: 24, ard: true}
beyond: {kind: mlp_classifier, hidden: 18, ard: true}
boundary: 0.25
near_range: [0.0, 0.27]
far_range: [0.23, 0.5]
reliable_range: [0.01, 0.48]
correction_degrees: [4, 5]
outside_fraction: 0.01
