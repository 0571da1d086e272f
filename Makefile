# Builds the library and one binary for each file in tools/. docs/guide/install.md lists the targets and variables.
VERSION   := 0.1.0
CUDA_HOME ?= /usr/local/cuda
BUILD     ?= build
BIN       ?= bin
CFLAGS    ?= -O2 -g
WERROR    ?= -Werror
PACKAGES  := jansson libarchive libprotobuf-c libxxhash openblas libjpeg libpng
JOBS      ?= $(shell nproc)

PACKAGE_FLAGS := $(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
ifdef STATIC
# What a bare compute node tends to lack is linked in. glibc stays shared, for dlopen.
# Unused sections go, or libarchive would want libxml2 for formats that are never written.
PACKAGE_LIBS := -Wl,--gc-sections,-Bstatic -larchive -lnettle -lzstd -llz4 -llzma -lbz2 -lprotobuf-c -ljpeg -lpng16 -lz -Wl,-Bdynamic \
                $(shell pkg-config --libs jansson libxxhash openblas 2>/dev/null)
else
PACKAGE_LIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null)
endif

override CPPFLAGS += -D_GNU_SOURCE -Ilib -I$(BUILD)/generated $(PACKAGE_FLAGS:-I%=-isystem %)
override CFLAGS   += -std=gnu11 -Wall -Wextra $(WERROR) -fPIC -fopenmp -MMD -MP
override LDLIBS   += -Wl,--as-needed $(PACKAGE_LIBS) -lm -ldl

SOURCES := $(sort $(shell find lib -name '*.c'))
TOOLS   := $(patsubst tools/%.c,$(BIN)/%,$(wildcard tools/*.c))
UNITS   := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
LIBRARY := $(BUILD)/libquench-tools.a

.PHONY: all units clean
.SECONDARY: $(BUILD)/generated/onnx/onnx.pb-c.c $(BUILD)/generated/onnx/onnx.pb-c.h
.DELETE_ON_ERROR:
all: $(TOOLS) $(LIBRARY)
units: $(UNITS)

SCHEMA := $(BUILD)/generated/onnx/onnx.pb-c

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: lib/%.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=lib --c_out=$(BUILD)/generated $<

$(SCHEMA).o: $(SCHEMA).c
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/%.o: %.c | $(SCHEMA).h
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(LIBRARY): $(SOURCES:%.c=$(BUILD)/%.o) $(SCHEMA).o
	@rm -f $@
	$(AR) rcsT $@ $^

# The CPU's inner loops are compiled once for each instruction set, and one is chosen at run time.
$(BUILD)/lib/runtime/cpu/simd/%.o: override CFLAGS += -O3 -fno-math-errno -fno-trapping-math
$(BUILD)/lib/data/convert.o: override CFLAGS += -fno-trapping-math
$(BUILD)/lib/runtime/cpu/simd/avx2.o: override CFLAGS += $(call on_x86,-march=x86-64-v3)
$(BUILD)/lib/runtime/cpu/simd/avx512.o: override CFLAGS += $(call on_x86,-march=x86-64-v4 -mavx512vnni)
on_x86 = $(if $(filter x86_64%,$(shell $(CC) -dumpmachine)),$(1))

# The kernels' sources are built into the library, as the rows of a table of names and texts.
# They include each other by name alone, so no two may share one.
KERNELS := $(sort $(shell find lib/cuda -name '*.cu' -o -name '*.cuh')) lib/base/minifloat.h lib/base/boxes.h

$(BUILD)/generated/cuda/kernels.inc: $(KERNELS) $(dir $(KERNELS))
	@mkdir -p $(@D)
	@for file in $(KERNELS); do name=$${file#lib/}; echo "{\"$${name##cuda*/}\","; \
	    sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' $$file; echo '},'; done > $@

$(BUILD)/lib/cuda/nvrtc.o: $(BUILD)/generated/cuda/kernels.inc
$(BUILD)/lib/cuda/toolkit.o: override CPPFLAGS += -DCUDA_HOME='"$(CUDA_HOME)"'
$(BUILD)/lib/cli/help.o: override CPPFLAGS += -DQUENCH_VERSION='"$(VERSION)"'

# Programs are linked again when STATIC changes.
LINKAGE := $(BUILD)/linked-$(if $(STATIC),static,shared)
LINK     = $(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o %.a,$^) $(LDLIBS) -o $@

$(LINKAGE):
	@mkdir -p $(@D) && rm -f $(BUILD)/linked-* && touch $@

$(TOOLS): $(BIN)/%: $(BUILD)/tools/%.o $(LIBRARY) $(LINKAGE)
	@mkdir -p $(@D)
	$(LINK)

$(UNITS): %: %.o $(LIBRARY) $(LINKAGE)
	$(LINK)

# Python is for tests and benchmarks only. Given PYTHON=, nothing is installed.
VENV   := build/venv
PYTHON ?= $(CURDIR)/$(VENV)/bin/python
export PYTHON
export QUENCH_BIN   := $(abspath $(BIN))
export QUENCH_BUILD := $(abspath $(BUILD))

.PHONY: python python-lint python-torch
ifeq ($(PYTHON),$(CURDIR)/$(VENV)/bin/python)
python: $(VENV)/test.installed
python-lint: $(VENV)/lint.installed
python-torch: $(VENV)/torch.installed
endif

$(VENV)/%.installed: tests/requirements/%.txt | $(VENV)/bin/pip
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(VENV)/bin/pip:
	python3 -m venv $(VENV)

# The targets below install what is missing first, and so build in a second make that can see it.
.PHONY: demo test test-slow test-shared test-sanitized lint
BUILD_IN_PARALLEL = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
BATS ?= bats --print-output-on-failure

demo:
	@scripts/install-packages build
	@$(BUILD_IN_PARALLEL) --silent all WERROR=
	@scripts/demo

SLOW_SUITES := $(patsubst %,tests/%.bats,attention runtime cuda operators products farm plugins provider)
test: SUITES ?= $(filter-out $(SLOW_SUITES),$(wildcard tests/*.bats)) tests/gpu
test-slow: SUITES ?= $(SLOW_SUITES)
test-shared: SUITES ?= tests/shared
test test-slow test-shared:
	@scripts/install-packages build test
	@$(BUILD_IN_PARALLEL) --silent all units emulator python
	@scripts/run-suites $(JOBS) '$(SUITES)' $(BATS)

# A finding exits with a status that no tool uses, so that it cannot pass for an expected failure.
SANITIZED := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
test-sanitized: export ASAN_OPTIONS := exitcode=99:verify_asan_link_order=0:allocator_may_return_null=1
test-sanitized: export UBSAN_OPTIONS := exitcode=99:print_stacktrace=1
test-sanitized:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitized BIN=$(BUILD)/sanitized/bin CFLAGS='$(SANITIZED)' \
		SUITES='$(or $(SUITES),tests/runtime.bats tests)' BATS="$(BATS) --filter-tags '!unsanitized'"

lint:
	@scripts/install-packages build test lint
	@$(BUILD_IN_PARALLEL) --silent all python-lint
	@scripts/lint $(CPPFLAGS) $(INTEGRATION_FLAGS) -idirafter lib/runtime -std=gnu11

include integrations/integrations.mk packaging/packaging.mk $(wildcard tests/*/*.mk)

clean:
	rm -rf $(BUILD) $(BIN)

-include $(wildcard $(patsubst %.c,$(BUILD)/%.d,$(SOURCES) $(wildcard tools/*.c tests/*/*.c)))
