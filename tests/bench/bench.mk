# `make bench WORKLOADS='xlmr resnet50:128'` times plans beside PyTorch; `make bench-pack` packs that for another host.
WORKLOADS ?= all
GRAPHS    ?= $(BUILD)/bench/graphs$(if $(DYNAMO),-dynamo)

.PHONY: bench bench-graphs bench-pack
bench-graphs: python-torch
	$(PYTHON) tests/bench/export.py $(if $(DYNAMO),--dynamo) $(GRAPHS) $(WORKLOADS)

bench: all bench-graphs $(if $(filter all,$(WORKLOADS)),bench-decoding)
	$(PYTHON) tests/bench/bench.py --tools $(BIN) --graphs $(GRAPHS) --work $(BUILD)/bench/work \
		--commit $$(git describe --always --dirty) $(BENCH_OPTIONS) $(WORKLOADS) > $(BUILD)/bench/results.jsonl

.PHONY: bench-decoding
bench-decoding: all runtime python-torch
	PYTHONPATH=python $(PYTHON) tests/bench/decoding.py --tools $(BIN) --graphs $(GRAPHS) --work $(BUILD)/bench/work \
		--commit $$(git describe --always --dirty) > $(BUILD)/bench/decoding.jsonl

bench-pack: all bench-graphs
	tests/bench/pack.sh $(BIN) $(GRAPHS) $(BUILD)/bench/pack

# Plans with 2:4 weights beside those with dense ones.
.PHONY: bench-sparse
bench-sparse: all bench-graphs
	$(PYTHON) tests/bench/sparse.py --tools $(BIN) --graphs $(GRAPHS) --work $(BUILD)/bench/work $(WORKLOADS)

# INT4 products beside FP16 ones.
.PHONY: bench-int4
bench-int4: all python
	$(PYTHON) tests/bench/int4.py --tools $(BIN)

# The steps that make a plan, from the command line and from Python.
.PHONY: bench-tools
bench-tools: all python
	PYTHONPATH=python:tests $(PYTHON) -B tests/bench/tool_times.py > $(BUILD)/tools.csv
