"""Runs in, seconds with an interval out. No I/O and no clock."""
