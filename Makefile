PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs lowest cuda yardstick

demo: $(VENV)/.ready
	out=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/offtrail train MiniGrid-MultiRoom-N12-S10-v0 --until-success 0.95 --out $$out && \
	$(BIN)/offtrail eval $$out --episodes 20 --video $$out/agent.gif

# The tests of an extra skip unless it is installed. Many start a process, which should find bytecode.
test: $(VENV)/.ready
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.tools
	$(BIN)/mkdocs build --strict --quiet

# The built wheel, in an environment of its own, on the lowest versions that pyproject.toml declares.
lowest:
	rm -rf build/lowest
	$(PYTHON) -m venv build/lowest
	$(PYTHON) .ci/lowest.py > build/lowest/requirements.txt
	build/lowest/bin/pip wheel -q --no-deps --wheel-dir build/lowest .
	build/lowest/bin/pip install -q --no-compile -r build/lowest/requirements.txt build/lowest/*.whl pytest
	build/lowest/bin/pytest -q .ci/smoke.py

cuda: $(VENV)/.ready
	$(BIN)/python -c "import torch, sys; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no GPU.')"
	$(BIN)/pytest -q -m cuda
	$(BIN)/pip install -q --no-deps --upgrade --target .peers rllte-core==1.0.1 termcolor nvidia-ml-py
	PYTHONPATH=.peers $(BIN)/python benchmarks/reward_speed.py --device cuda

# Hours of one core. It measures the rows that benchmarks/results/yardstick.csv lacks.
yardstick: $(VENV)/.ready
	$(BIN)/pip install -q -c constraints.txt -e ".[real]" sbx-rl
	$(BIN)/pip install -q -c constraints.txt --no-deps metaworld
	$(BIN)/python benchmarks/yardstick.py

$(VENV)/.ready: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e ".[test]"
	touch $@

$(VENV)/.tools: $(VENV)/.ready
	$(BIN)/pip install -q -c constraints.txt -e ".[lint]"
	touch $@
