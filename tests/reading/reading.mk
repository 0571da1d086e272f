# The tools' start-up and reading, beside onnx, NumPy and Pillow. READING='npz JPEG' picks some.
.PHONY: bench-reading
bench-reading: all python
	PATH=$(QUENCH_BIN):$$PATH PYTHONPATH=tests $(PYTHON) -B tests/reading/bench.py $(BUILD)/bench $(READING)
