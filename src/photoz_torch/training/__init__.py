"""The Lightning modules that train the networks, and the trainer that runs them."""
