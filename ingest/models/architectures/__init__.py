"""Everything that is known about model families: config keys, tensor names, layouts and how they run."""
