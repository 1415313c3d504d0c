"""Why a job failed or is slow: from what the agents saw of it, or from a short case under a profiler."""
