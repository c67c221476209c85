"""The backends of libnodes: how its nodes run. Each is found through an entry point."""
