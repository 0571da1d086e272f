# Checks too slow or too large for `make test`. TARGET picks the back end; docs/reference/operators.md describes each.
TARGET      ?= cpu
SHARED      ?= ../shared
CASES       := $(BUILD)/cases
CONFORMANCE  = PATH="$(QUENCH_BIN):$$PATH" $(PYTHON) tests/conformance

.PHONY: test-nodes test-hub test-real hub-cases conformance-pack operator-table
test-nodes: all python
	for form in given constant dynamic; do \
	    $(CONFORMANCE)/nodes.py $(CASES)/nodes-$$form --form $$form && \
	    $(CONFORMANCE)/harness.py --target $(TARGET) $(CASES)/nodes-$$form/* || exit; \
	done

hub-cases: python-torch
	$(CONFORMANCE)/hub.py $(CASES)/hub

test-hub: all hub-cases
	$(CONFORMANCE)/oracle.py $(CASES)/hub/*
	$(CONFORMANCE)/harness.py --target $(TARGET) $(CASES)/hub/*

test-real: all python-torch
	$(CONFORMANCE)/real.py $(SHARED) $(CASES)/real
	$(CONFORMANCE)/harness.py --target $(TARGET) $(CASES)/real/*
	$(CONFORMANCE)/pipeline.py --target $(TARGET) $(CASES)/real/*
	$(CONFORMANCE)/pipeline.py --target $(TARGET) --layers --quantize '--max-error inf --include .*' $(CASES)/real/*

SETS ?= nodes graphs field shared hub
conformance-pack: all python-torch $(if $(filter hub,$(SETS)),hub-cases)
	SHARED=$(SHARED) HUB=$(CASES)/hub tests/conformance/pack.sh $(BIN) $(BUILD)/conformance-pack $(SETS)

operator-table: all
	sed -i '/^| operator | family |/,$$d' docs/reference/operators.md
	$(BIN)/onnx-info --list-operators >> docs/reference/operators.md
