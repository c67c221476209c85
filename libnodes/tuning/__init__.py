"""`tuned`: the choice of an implementation by measurement."""
