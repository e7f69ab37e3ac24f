"""Writing and reading model files, and bringing those of earlier releases up to date."""
