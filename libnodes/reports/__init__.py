"""Reports about a program and about the machine: `explain`, `tune`, `doctor` and the table of support."""
