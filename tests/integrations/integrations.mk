# The wheel as pip installs it, and the backend in a real Triton server. Both need the network, to install.
TRITON_VENV := build/triton

.PHONY: test-integrations
test-integrations bench-interfaces: export TRITON_PYTHON := $(abspath $(TRITON_VENV))/bin/python
test-integrations bench-interfaces: export TRITON := $(abspath $(TRITON_VENV))/server/pytriton/tritonserver/bin/tritonserver
test-integrations: $(TRITON_VENV)/installed
	@scripts/install-packages static
	@$(MAKE) --no-print-directory test SUITES="$(or $(SUITES),tests/integrations)"

# NVIDIA's nvidia-pytriton holds a whole server. Its Python is not used, so nothing that it asks for is installed.
$(TRITON_VENV)/installed: tests/requirements/triton.txt
	@scripts/install-packages test
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $(@D)/server nvidia-pytriton==0.7.0
	@touch $@

# Times each feature through each interface. Triton is among them once test-integrations has installed it.
.PHONY: bench-interfaces bench-interfaces-pack
bench-interfaces: all $(BUILD)/tests/unit/caller python
	PATH=$(QUENCH_BIN):$(QUENCH_BUILD)/tests/unit:$$PATH PYTHONPATH=python:tests QUENCH_LIBRARY=$(QUENCH_BUILD)/$(SONAME) \
		$(PYTHON) -B tests/bench/interfaces.py $(BENCH_OPTIONS) '$(ROWS)' > $(BUILD)/interfaces.csv

bench-interfaces-pack: all $(BUILD)/tests/unit/caller
	tests/bench/interfaces-pack.sh $(BIN) $(BUILD) $(BUILD)/bench/interfaces
