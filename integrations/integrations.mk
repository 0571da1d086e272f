# The libraries that other programs load. Each declares what it calls, so building it needs nothing of theirs.
PROVIDER       := $(BUILD)/libquench_onnxruntime.so
TRITON_BACKEND := $(BUILD)/backends/quench/libtriton_quench.so
objects_of      = $(patsubst %.c,$(BUILD)/%.o,$(wildcard integrations/$1/*.c))

.PHONY: integrations
all: integrations
integrations: $(PROVIDER) $(TRITON_BACKEND)

INTEGRATION_FLAGS := -Iintegrations -DQUENCH_VERSION='"$(VERSION)"'
$(BUILD)/integrations/%.o: override CPPFLAGS += $(INTEGRATION_FLAGS)
$(BUILD)/integrations/%.o: override CFLAGS += -fvisibility=hidden

# Only the entry points are visible. Neither is ever unloaded, as OpenMP's threads outlive their last use.
LINK_PLUGIN = $(LINK) -shared -Wl,--exclude-libs,ALL,-z,nodelete

$(PROVIDER): $(call objects_of,onnxruntime) $(LIBRARY) $(LINKAGE)
	$(LINK_PLUGIN) -Wl,-z,defs

# The server that loads it defines Triton's functions.
$(TRITON_BACKEND): $(call objects_of,triton) $(LIBRARY) $(LINKAGE)
	@mkdir -p $(@D)
	$(LINK_PLUGIN)

-include $(wildcard $(BUILD)/integrations/*/*.d)
