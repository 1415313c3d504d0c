"""The node daemon. It must stay small, so it imports neither scikit-learn nor the service."""
