# A Hugging Face text encoder, from its download to a report. Needs huggingface_hub and tokenizers.
#   make -j -f pipelines/encoder/Makefile TEXT=sentences.txt
here := $(dir $(lastword $(MAKEFILE_LIST)))

PYTHON     ?= python3
REPOSITORY ?= Xenova/all-MiniLM-L6-v2
TEXT       ?= $(error set TEXT to a file with one sentence a line)
folder     := $(notdir $(REPOSITORY))

MODELS      = $(folder)/onnx/model.onnx
DATA        = $(folder)/calibration.jsonl
SCORE_DATA  = $(folder)/scoring.jsonl
OPT_SHAPES  = input_ids:8x64
PRECISIONS ?= fp32 int8
NEEDS       = $(MODELS) $(DATA) $(SCORE_DATA)

$(MODELS) $(DATA) $(SCORE_DATA) &: $(TEXT)
	$(PYTHON) $(here)prepare.py $(REPOSITORY) $< $(folder)

include $(here)../farm.mk
