"""What only the two papers need: near and far, ablation, genetic search and contamination."""
