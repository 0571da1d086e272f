# An image classifier, from a folder of JPEGs to a report. Exporting the model needs timm and onnx.
#   make -j -f pipelines/classifier/Makefile PHOTOS=my-photos/
here := $(dir $(lastword $(MAKEFILE_LIST)))

PYTHON  ?= python3
NETWORK ?= resnet18.a1_in1k
PHOTOS  ?= $(error set PHOTOS to a folder of JPEGs)

MODELS      = $(NETWORK).onnx
DATA        = $(PHOTOS)
IMAGE       = imagenet
OPT_SHAPES  = image:8x3x224x224
PRECISIONS ?= fp32 int8
NEEDS       = $(MODELS)

$(NETWORK).onnx:
	$(PYTHON) $(here)export.py $(NETWORK) $@

include $(here)../farm.mk
