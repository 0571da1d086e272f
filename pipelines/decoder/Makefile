# A Hugging Face language model, from its download to a report and to text of its own. Needs optimum-onnx and onnxruntime.
#   make -j -f pipelines/decoder/Makefile TEXT=prose.txt
here := $(dir $(lastword $(MAKEFILE_LIST)))

PYTHON ?= python3
NAME   ?= HuggingFaceTB/SmolLM2-135M
TEXT   ?= $(error set TEXT to a file with some thousands of words)
PROMPT ?= The history of the bicycle
folder := $(notdir $(NAME))

MODELS      = $(folder)/model.onnx
DATA        = $(folder)/calibration.jsonl
SCORE_DATA  = $(folder)/scoring.jsonl
MAX_SHAPES ?= input_ids:16x1024
PRECISIONS ?= fp32 int8
NEEDS       = $(MODELS) $(DATA) $(SCORE_DATA)
SPLIT_FLAGS = --state auto
BENCH_FLAGS = --cached 1024 --shapes input_ids:1x1

$(MODELS):
	$(PYTHON) -m optimum.exporters.onnx --model $(NAME) --task text-generation-with-past $(folder)

$(DATA) $(SCORE_DATA) &: $(TEXT) $(MODELS)
	$(PYTHON) $(here)prepare.py $(folder) $<

include $(here)../farm.mk

.DEFAULT_GOAL := text
.PHONY: text
text: report
	@$(PYTHON) $(here)generate.py $(folder) $(call quote,$(PROMPT)) $(farm_plans:.jsonl=.plan)
