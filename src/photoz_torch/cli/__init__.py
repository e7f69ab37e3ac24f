"""Arguments, Hydra, run folders and exit codes."""
