"""The same predictor and placement, on simulated time. docs/simulation.md has the files and the figures."""
