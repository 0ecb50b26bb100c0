"""The public entry points. Each only builds units for the engine."""
