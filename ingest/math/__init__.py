"""Pure array mathematics: nothing here reads a file or knows an architecture."""
