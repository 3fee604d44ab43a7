"""A run's settings: their schema, where users give them, and how defaults fill in the rest."""

from offtrail.experiments.config.schema import Config

__all__ = ["Config"]
