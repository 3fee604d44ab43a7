"""Configs, run folders, training, evaluation and sweeps. Importing this loads no network code."""
