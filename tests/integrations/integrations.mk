# The wheel as pip installs it, and the backend in a real Triton server. Both need the network, to install.
TRITON_VENV := build/triton

.PHONY: test-integrations
test-integrations: export TRITON_PYTHON := $(abspath $(TRITON_VENV))/bin/python
test-integrations: export TRITON := $(abspath $(TRITON_VENV))/server/pytriton/tritonserver/bin/tritonserver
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

# What a run through ONNX Runtime adds to the same run through the module.
.PHONY: bench-provider
bench-provider: all python
	PYTHONPATH=python $(PYTHON) -B tests/integrations/bench_provider.py $(MODELS)
