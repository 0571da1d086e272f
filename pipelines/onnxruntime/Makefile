# A farm in which ONNX Runtime's quantizer takes the place of onnx-calib and onnx-qdq. Needs onnx and onnxruntime.
#   make -j -f pipelines/onnxruntime/Makefile MODELS=model.onnx DATA=samples/
here := $(dir $(lastword $(MAKEFILE_LIST)))

PYTHON     ?= python3
PRECISIONS ?= fp32 int8
CALIB       = cat
QDQ         = $(PYTHON) $(here)quantize.py $(OUTPUT).onnx

include $(here)../farm.mk
