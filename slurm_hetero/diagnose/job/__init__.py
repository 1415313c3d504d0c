"""A running or finished job. Each topic has a file, which reads the facts and yields remarks."""
