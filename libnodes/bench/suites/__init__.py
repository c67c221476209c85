"""Suites that time our implementations against their peers. A module here defines suites in a list `SUITES`."""
