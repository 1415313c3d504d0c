"""The only code that speaks to Slurm, or knows its words."""
