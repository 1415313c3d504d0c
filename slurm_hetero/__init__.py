"""Interference-aware node and device placement for Slurm. No Python name in here is a public interface."""
