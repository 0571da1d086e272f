# Builds the library and one binary for each file in tools/.
CUDA_HOME ?= /usr/local/cuda
BUILD     ?= build
BIN       ?= bin
CFLAGS    ?= -O2 -g
PACKAGES  := jansson libarchive libprotobuf-c libxxhash openblas libjpeg libpng

override CPPFLAGS += -D_GNU_SOURCE -Ilib -I$(BUILD)/generated $(shell pkg-config --cflags $(PACKAGES))
override CFLAGS   += -std=gnu11 -Wall -Wextra -Werror -fPIC -fopenmp -MMD -MP
override LDLIBS   += $(shell pkg-config --libs $(PACKAGES)) -lm -ldl

SOURCES := $(wildcard lib/*/*.c lib/*/*/*.c)
TOOLS   := $(patsubst tools/%.c,$(BIN)/%,$(wildcard tools/*.c))
UNITS   := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
LIBRARY := $(BUILD)/libquench-tools.a

.PHONY: all units clean
.SECONDARY:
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

$(BIN)/%: $(BUILD)/tools/%.o $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

include $(wildcard tests/*/*.mk)

clean:
	rm -rf $(BUILD) $(BIN)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
