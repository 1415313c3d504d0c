"""The scoring daemon, its HTTP API and its metrics."""
