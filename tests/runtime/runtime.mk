# The runtime's test counts allocations, and bench-cpu and bench-start time CPU plans beside ONNX Runtime.
# bench-shapes times a GPU plan's first runs at new shapes, and bench-refit a refit.
$(BUILD)/tests/unit/runtime: private override LDFLAGS += -Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign,--wrap=aligned_alloc,--wrap=free

.PHONY: bench-cpu bench-start bench-shapes bench-refit
bench-cpu bench-start bench-refit: bench-%: all python
	PATH=$(abspath $(BIN)):$$PATH PYTHONPATH=python $(PYTHON) tests/runtime/bench_$*.py $(MODELS)

bench-shapes: all python
	$(PYTHON) tests/runtime/bench_shapes.py write $(BUILD)/bert.onnx
	$(BIN)/plan-build $(BUILD)/bert.onnx --fp16 --no-tune --opt-shapes ids:4x128 --max-shapes ids:128x512 -o $(BUILD)/bert.plan
	PYTHONPATH=python $(PYTHON) tests/runtime/bench_shapes.py time $(BUILD)/bert.plan
