"""A search with a folder: its settings, checkpoints, best path and pictures."""

from offtrail.experiments.search.running import resume_search, search

__all__ = ["resume_search", "search"]
