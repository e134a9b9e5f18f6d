PYTHON ?= python3.11
BIN := .venv/bin

.PHONY: install install-tpu peers demo check test lint benchmark lock

install: .venv/installed
peers: .venv-peers/installed

.venv/installed: requirements.lock setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --progress-bar=off --constraint requirements.lock --editable '.[dev]'
	touch $@

# Both wheels install as `tensorflow`, so one must go first. The driver comes before that, in case it cannot be had.
install-tpu: install
	$(BIN)/python -m pip install 'libtpu~=0.0.14'
	$(BIN)/python -m pip uninstall --yes tensorflow tensorflow-tpu
	$(BIN)/python -m pip install --no-deps 'tensorflow-tpu==2.20.*'

# PyTorch, Transformers, Transformers.js and ONNX Runtime are oracles and rivals, and stay out of the product's environment.
.venv-peers/installed: requirements-peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	if command -v npm; then npm install --silent --ignore-scripts --prefix .venv-peers @huggingface/transformers@4.3.2; fi
	touch $@

demo: install
	$(BIN)/python tools/demo.py --output_dir=out/demo

check: lint
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not slow'

test:
	$(MAKE) --jobs=2 lint peers
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install peers
	$(if $(DATA),,$(error Name the data, as in: make benchmark DATA=folder (see docs/performance.md)))
	.venv-peers/bin/python -m pip install --quiet --requirement tools/benchmarks/requirements.txt
	$(BIN)/python tools/benchmark.py --data_dir=$(DATA) --output_file=out/benchmark.json $(FLAGS)

lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/python -m pip install --quiet '.[dev]'
	build/lock/bin/python -m pip freeze --all --exclude bert-tf --exclude pip > requirements.lock
