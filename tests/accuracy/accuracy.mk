# `make accuracy MODELS='resnet18 minilm'` scores real models, quantized, beside ONNX Runtime's quantizer.
.PHONY: accuracy
accuracy: all python-torch
	$(PYTHON) tests/accuracy/accuracy.py --tools $(BIN) --work $(BUILD)/accuracy $(ACCURACY_OPTIONS) $(MODELS)
