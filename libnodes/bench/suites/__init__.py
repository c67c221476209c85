"""Our implementations against their peers. A suite is a module here with a `SUITES` list."""
