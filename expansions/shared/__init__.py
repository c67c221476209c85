"""Code that several backends share. Nothing here is registered as an expansion."""
