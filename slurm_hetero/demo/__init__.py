"""A private cluster of real daemons, for the demo and the tests."""
