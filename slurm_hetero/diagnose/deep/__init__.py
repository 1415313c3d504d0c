"""A short case under Valgrind, or under Open MPI's monitoring."""
