"""The ablation's edits still fit the source."""

import importlib
from pathlib import Path


def test_each_rule_has_one_place_in_the_source_and_compiles_without_it(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    ablation = importlib.import_module("ablation")
    for rule in ablation.RULES.values():
        text = ablation.edited(rule)
        assert text != (ablation.SOURCE / rule.file).read_text()
        if rule.file.endswith(".py"):
            compile(text, rule.file, "exec")
