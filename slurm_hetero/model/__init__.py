"""The vocabulary: devices, jobs, nodes, runs and policy. No I/O and no clock."""
