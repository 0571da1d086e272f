# `make accuracy MODELS='resnet18 minilm'` scores real models, quantized, beside ONNX Runtime's quantizer.
.PHONY: accuracy
accuracy: all python-torch
	$(PYTHON) tests/accuracy/accuracy.py --tools $(BIN) --work $(BUILD)/accuracy $(ACCURACY_OPTIONS) $(MODELS)

# `make accuracy-positions CONTEXT=512` compares a language model's FP16 plan with its FP32 plan at position 8,000.
.PHONY: accuracy-positions
accuracy-positions: all python-torch
	$(PYTHON) tests/accuracy/long_positions.py --tools $(BIN) --work $(BUILD)/accuracy/positions $(CONTEXT:%=--context %)

# `make accuracy-perplexity EXPORT=folder` quantizes Optimum's export of a language model to INT8 and to INT4.
.PHONY: accuracy-perplexity
accuracy-perplexity: all runtime python-torch
	PYTHONPATH=python $(PYTHON) tests/accuracy/perplexity.py --work $(BUILD)/accuracy/perplexity $(EXPORT)

# `make bench-calibration` times onnx-calib and onnx-qdq, and ONNX Runtime's calibrator.
.PHONY: bench-calibration
bench-calibration: all python-torch
	$(PYTHON) tests/bench/export.py $(GRAPHS) xlmr resnet50
	$(PYTHON) tests/bench/calibration.py --tools $(BIN) --graphs $(GRAPHS) --work $(BUILD)
