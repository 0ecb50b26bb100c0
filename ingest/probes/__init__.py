"""The token sequences that a model is run on."""
