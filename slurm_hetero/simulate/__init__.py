"""A simulated Slurm, agents and hardware around the service's own scheduler. See docs/reference/simulation.md.

Slurm here differs from the real one in three ways that tests must allow for. A job keeps its place in the queue through
a hold or a requeue. Every dependency is `afterany`. And what blocks a job shows at once, not at the next pass.
"""
