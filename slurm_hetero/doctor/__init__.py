"""Checks an installation, and says how to mend each fault. It changes nothing."""
