"""From the samples that users give to a checked `Batch`."""
