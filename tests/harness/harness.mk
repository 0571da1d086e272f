# The harness that checks every primitive and kernel against a reference. It is built with the unit tests.
HARNESS := $(BUILD)/tests/unit/harness

units: $(HARNESS)

$(HARNESS): $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/harness/*.c)) $(LIBRARY) $(LINKAGE)
	@mkdir -p $(@D)
	$(LINK)
