# The runtime's test counts allocations, and bench-cpu and bench-start time CPU plans beside ONNX Runtime.
$(BUILD)/tests/unit/runtime: private override LDFLAGS += -Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign,--wrap=aligned_alloc,--wrap=free

.PHONY: bench-cpu bench-start
bench-cpu bench-start: bench-%: all python
	PYTHONPATH=python $(PYTHON) tests/runtime/bench_$*.py $(MODELS)
