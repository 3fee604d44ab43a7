"""Data types, statistics and errors that every other part shares."""
