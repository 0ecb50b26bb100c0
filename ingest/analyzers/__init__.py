"""Analyzers that ship with Eigenhouse. The registry finds every class here that has a `needs`."""
