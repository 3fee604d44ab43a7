"""A run's settings: their schema, the tables that users write, and how those are resolved."""

from offtrail.experiments.config.schema import Config

__all__ = ["Config"]
