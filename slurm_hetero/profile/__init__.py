"""`slurm-hetero profile`: a script alone and beside probes, on each device."""
