"""A warm start, from Slurm's accounting."""
