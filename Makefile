PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint fuzz random-models interop bench fixtures protos pins compatibility

demo: .venv/installed
	$(BIN)/ckptinspect size fixtures/run --by-scope

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/installed
	FUZZ_ROUNDS=$(or $(ROUNDS),10000) FUZZ_SEED=$(or $(SEED),$$$$) $(BIN)/pytest -n 2 $(wildcard tests/test_fuzz*.py tests/*/test_fuzz*.py)

random-models: .venv/installed
	RANDOM_MODELS=$(or $(MODELS),300) RANDOM_MODELS_SEED=$(or $(SEED),$$$$) $(BIN)/pytest -q -s --show-capture=no tests/random_models

# PyTorch, JAX and the libraries around them write their fixtures again, and then check our copies and estimates.
interop: .interop/installed
	for script in interop/write_*.py; do .interop/bin/python $$script || exit 1; done
	.interop/bin/python -m pytest -q --import-mode=prepend interop

bench: .venv/installed
	$(BIN)/python -m benchmarks.run

fixtures: .venv/installed
	$(BIN)/python fixtures/make.py

# This protoc writes code for protobuf 4.25, the oldest that we support. Later releases read it too.
protos: .venv/installed
	$(BIN)/uv run --no-project --isolated --python 3.11 --with grpcio-tools==1.62.3 --with mypy-protobuf==3.6.0 \
		python -m grpc_tools.protoc -I. --python_out=. --mypy_out=quiet:. ckptinspect/protos/tensorflow.proto

# The suite on the oldest Python with the oldest TensorFlow, then on the newest of both.
compatibility: .venv/installed
	$(BIN)/uv run --no-project --isolated --python 3.11 --with '.[test]' --with 'tensorflow==2.19.*' --with 'tf-keras==2.19.*' pytest -n 2 --dist loadfile
	$(BIN)/uv run --no-project --isolated --python 3.13 --with '.[dev]' pytest -n 2 --dist loadfile

pins: .venv/installed
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --no-header --no-annotate -q -o requirements-dev.txt

.interop/installed: .venv/installed interop/requirements.txt
	$(PYTHON) -m venv .interop
	.interop/bin/pip install --quiet --constraint interop/requirements.txt torch
	$(BIN)/uv pip install --quiet --python .interop/bin/python -r interop/requirements.txt -e '.[orbax,gguf]'
	touch $@

# uv installs TensorFlow in a fraction of pip's time. Compiled files keep start-up short where Python may not write them.
.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements-dev.txt -e .
	$(BIN)/python -m compileall -q ckptinspect
	touch $@
