"""Code shared by the backends that call a CBLAS library and its LAPACK."""
