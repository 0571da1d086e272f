# The runtime's test counts allocations, and `make bench-cpu` times CPU plans beside ONNX Runtime.
$(BUILD)/tests/unit/runtime: private override LDFLAGS += -Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign

.PHONY: bench-cpu
bench-cpu: all python
	PYTHONPATH=python $(PYTHON) tests/runtime/bench_cpu.py $(MODELS)
