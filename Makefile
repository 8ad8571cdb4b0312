PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
READY := .venv/.ready
PROTOC := .venv/protoc/bin/python
RAY_VERSIONS := 2.45.0 2.61.0# the two ends of the range in pyproject.toml
RAY_TESTS := tests/ray_versions tests/job/test_local_ray.py tests/job/test_fork_server.py tests/job/test_sharing.py
LOWEST_TESTS := tests/job/test_supervisor.py tests/job/test_policy_file.py tests/results tests/storage tests/experience \
	tests/test_config_file.py
PRINT_SITE := import sysconfig; print(sysconfig.get_path("purelib"))
STUBS := stream_pb2.py stream_pb2.pyi stream_pb2_grpc.py
GENERATE = $(PROTOC) -m grpc_tools.protoc -I. --python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) \
	rollcast/protos/stream.proto

.PHONY: setup demo test test-long test-cluster ray-environments test-ray-versions test-lower-bounds lint format protos check-protos docs benchmark benchmark-slow benchmark-steps benchmark-memory benchmark-features benchmark-cluster benchmark-gpu benchmark-answers results

setup: $(READY)

# Bytecode is compiled at install because Ray starts twice as slowly without it.
$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --python $(BIN)/python --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/rollcast train CartPole-v1

test: lint check-protos
	$(BIN)/python -m compileall -q rollcast actors learner protos
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m "not long"

test-long: $(READY)
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m long

test-cluster: $(READY)
	$(BIN)/pytest -q -rP tests/cluster/test_cluster.py

# Each has a Ray of its own, and finds every other package, such as torch, in .venv.
build/ray-%/.ready: pyproject.toml | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D)/bin/python 'ray[default]==$*'
	$(INSTALL) --python $(@D)/bin/python --no-deps --editable .
	$(BIN)/python -c '$(PRINT_SITE)' >"$$($(@D)/bin/python -c '$(PRINT_SITE)')/shared.pth"
	touch $@

ray-environments: $(RAY_VERSIONS:%=build/ray-%/.ready)

test-ray-versions: ray-environments
	$(foreach version,$(RAY_VERSIONS),build/ray-$(version)/bin/python -m pytest -q $(RAY_TESTS) &&) true

# The oldest version of each dependency that pyproject.toml allows.
build/lowest/.ready: pyproject.toml | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D)/bin/python --resolution lowest-direct --editable '.[minari,minatar,onnx,s3,video]'
	$(INSTALL) --python $(@D)/bin/python hypothesis py-rattler pytest pytest-timeout
	touch $@

test-lower-bounds: build/lowest/.ready
	build/lowest/bin/python -m pytest -q $(LOWEST_TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Stubs from this generator run on every later protobuf; newer ones refuse older runtimes.
# It needs an old protobuf itself, so it has an environment of its own.
$(PROTOC): | $(READY)
	$(BIN)/uv venv --quiet --python $(BIN)/python .venv/protoc
	$(INSTALL) --python $@ grpcio-tools==1.62.3 'setuptools<80'

protos: $(PROTOC)
	$(call GENERATE,.)

check-protos: $(PROTOC)
	mkdir -p build/stubs
	$(call GENERATE,build/stubs)
	$(foreach stub,$(STUBS),diff protos/$(stub) build/stubs/rollcast/protos/$(stub) &&) true

docs: $(READY)
	$(BIN)/python docs/settings_page.py

benchmark: $(READY)
	$(BIN)/python benchmarks/compare.py

benchmark-slow: $(READY)
	$(BIN)/python benchmarks/slow.py

benchmark-steps: $(READY)
	$(INSTALL) --python $(BIN)/python panda-gym highway-env
	$(BIN)/python benchmarks/steps.py

benchmark-memory: $(READY)
	$(INSTALL) --python $(BIN)/python popgym
	$(BIN)/python benchmarks/memory.py

benchmark-features: $(READY)
	$(BIN)/python benchmarks/features.py

benchmark-cluster: $(READY)
	PYTHONPATH=. $(BIN)/python benchmarks/cluster.py

benchmark-gpu: $(READY)
	$(BIN)/python benchmarks/gpu.py

benchmark-answers: $(READY)
	$(BIN)/python benchmarks/answers.py

results: $(READY)
	$(BIN)/python benchmarks/published.py
