"""The rules of search, for `ablation.py`."""

from ablation_trials import Rule

RULES: dict[str, Rule] = {}
