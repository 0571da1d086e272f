# `make fuzz` runs each reader's libFuzzer target under ASan and UBSan. `make test` replays their kept findings.
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_SECONDS ?= 900
FUZZ_BUILD   := build/fuzz
FUZZ_FLAGS   := -O1 -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -w

REPLAYS := $(FUZZ_TARGETS:%=$(BUILD)/tests/fuzz/replay-%)
FUZZERS := $(FUZZ_TARGETS:%=$(BUILD)/tests/fuzz/fuzz-%)
units: $(REPLAYS)
-include $(FUZZ_TARGETS:%=$(BUILD)/tests/fuzz/targets/%.d)

$(REPLAYS): $(BUILD)/tests/fuzz/replay-%: $(BUILD)/tests/fuzz/targets/%.o $(BUILD)/tests/fuzz/replay.o $(LIBRARY) $(LINKAGE)
	$(LINK)

$(FUZZERS): $(BUILD)/tests/fuzz/fuzz-%: $(BUILD)/tests/fuzz/targets/%.o $(LIBRARY)
	$(LINK) -fsanitize=fuzzer

# The vector loops read no file, and take minutes to compile with checks in them.
$(FUZZ_BUILD)/lib/runtime/cpu/simd/%.o: override CFLAGS += -fno-sanitize=all -fno-sanitize=fuzzer-no-link

.PHONY: fuzz fuzzers
fuzzers: $(FUZZERS)
fuzz:
	@scripts/install-packages build test fuzz
	@$(BUILD_IN_PARALLEL) --silent all python
	@$(BUILD_IN_PARALLEL) --silent fuzzers BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='$(FUZZ_FLAGS)'
	tests/fuzz/run.sh $(FUZZ_BUILD) $(FUZZ_SECONDS) $(FUZZ_TARGETS)
