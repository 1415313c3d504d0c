"""The only code that speaks to Redis. Every key starts with the format version."""
