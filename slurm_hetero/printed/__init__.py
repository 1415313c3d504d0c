"""Finds a job's progress in what it prints. See docs/reference/progress.md."""
