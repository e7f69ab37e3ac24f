"""The networks and their mathematics. Knows nothing of catalogues."""
