"""Plans as C++: the part that all BLAS backends share."""
