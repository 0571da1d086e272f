# `make bench-zoo NETWORKS='detector dlrm'` looks for slow corners on a GPU. ZOO_OPTIONS=--static needs none.
NETWORKS ?= all

.PHONY: bench-zoo test-zoo
bench-zoo: all python-torch
	@mkdir -p $(BUILD)/zoo
	$(PYTHON) tests/zoo/sweep.py --tools $(BIN) --work $(BUILD)/zoo $(ZOO_OPTIONS) $(NETWORKS) > $(BUILD)/zoo/results.jsonl

# The half that needs no GPU, on the graphs of testdata/zoo.
test-zoo:
	@$(MAKE) --no-print-directory test SUITES=tests/zoo
