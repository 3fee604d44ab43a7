"""Networks chosen from the spaces, and their optimiser."""
