"""What the analyzers of weight spectra share."""
