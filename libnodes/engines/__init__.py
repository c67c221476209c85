"""Plans as calls to an engine: the part that all BLAS backends share."""
