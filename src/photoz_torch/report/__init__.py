"""Tables, figures, HTML and TensorBoard."""
