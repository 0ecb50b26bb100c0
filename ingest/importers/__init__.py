"""Saved vectors, other tools' results and metadata, as units."""
