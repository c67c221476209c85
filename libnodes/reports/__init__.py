"""What libnodes tells its user: about a program, and about the machine."""
