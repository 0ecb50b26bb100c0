"""Loading a model and sending a probe through it."""
