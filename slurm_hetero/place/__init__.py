"""Filter, score, match and reserve, and the steering of one job. No I/O and no clock."""
