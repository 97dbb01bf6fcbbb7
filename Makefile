# Each target installs what it needs. README.md says what they are for.

BUILD_PACKAGES := g++ cmake ninja-build libfmt-dev nlohmann-json3-dev libcurl4-openssl-dev ca-certificates
TEST_PACKAGES := libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev python3-venv python3-dev
LINT_PACKAGES := clang-format clang-tidy

CXX_FILES := $(shell find include src tests bench -name '*.cpp' -o -name '*.h')
PYTHON := PYTHONPATH=python:tests .venv/bin/python
VENV := .venv/installed

.PHONY: all demo test quick lint sanitize conformance accuracy validate bench test-build
.NOTPARALLEL:

all:
	@scripts/install-packages $(BUILD_PACKAGES)
	@[ -f build/build.ninja ] || cmake --preset release
	@cmake --build build --target dryfit

# The job does not fit, so 1 is the expected status.
demo: all
	build/dryfit plan --model meta-llama/Llama-3.1-8B --gpu rtx4090 --lora_r 16 \
	  --max_length 4096 --per_device_train_batch_size 2 --bf16 || [ $$? = 1 ]

test-build:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@cmake --preset test --log-level=WARNING
	@cmake --build build

$(VENV): tests/requirements.txt
	@scripts/install-packages $(TEST_PACKAGES)
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@

test quick: test-build $(VENV)
	ctest --test-dir build --output-on-failure
	.venv/bin/pytest -q $(if $(filter quick,$@),-m 'not slow')

lint: test-build $(VENV)
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format --dry-run --Werror $(CXX_FILES)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P $$(nproc) clang-tidy -p build --quiet

sanitize:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	cmake --preset sanitize
	cmake --build build-sanitize --target unit_tests
	UBSAN_OPTIONS=halt_on_error=1 ctest --test-dir build-sanitize --output-on-failure

conformance: test-build $(VENV)
	$(PYTHON) -m conformance

accuracy: all $(VENV)
	@$(PYTHON) -m published_runs

validate: test-build $(VENV)
	$(PYTHON) -m conformance --real-gpu $(or $(GPU),$(error name this machine's card: make validate GPU=h100))

bench: test-build
	build/bench/plan_bench --benchmark_time_unit=ms
