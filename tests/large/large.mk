# A model past 2 GB under a cap on memory, and a graph of 100,000 nodes. Needs 6 GB of disk.
.PHONY: test-large
test-large:
	@$(MAKE) --no-print-directory test SUITES=tests/large

# How the time and the memory of a build grow with the nodes, for each shape of graph.
.PHONY: bench-scaling
bench-scaling: all python
	mkdir -p $(BUILD)/bench && cd $(BUILD)/bench && \
		PATH=$(QUENCH_BIN):$$PATH PYTHONPATH=$(CURDIR)/tests $(PYTHON) -B $(CURDIR)/tests/large/scaling.py

# ViT-6B's 22 GB through the five tools, with each one's time and memory. Needs a GPU and 45 GB of disk.
.PHONY: bench-largest
bench-largest: all python-torch
	$(PYTHON) tests/bench/export.py $(GRAPHS) vit-6b
	$(PYTHON) tests/bench/largest.py --tools $(BIN) --graph $(GRAPHS)/vit-6b.onnx --work $(BUILD)
