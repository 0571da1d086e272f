# `make emulator` builds stand-ins for the CUDA driver, NVRTC and NVML; LD_LIBRARY_PATH=build/emulator selects them.
EMULATOR       := $(BUILD)/emulator
EMULATOR_FLAGS := -std=gnu11 -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -Ilib -fPIC -shared -Wl,-Bsymbolic-functions,-z,defs
EMULATOR_BASE  := lib/base/arena.c lib/base/error.c tests/emulator/emulator.mk

.PHONY: emulator
emulator: $(EMULATOR)/libcuda.so.1 $(EMULATOR)/libnvrtc.so.13 $(EMULATOR)/libnvidia-ml.so.1

$(EMULATOR)/libcuda.so.1: $(filter-out %/nvrtc.c %/nvml.c,$(wildcard tests/emulator/*.[ch])) $(EMULATOR_BASE)
	@mkdir -p $(@D)
	$(CC) $(EMULATOR_FLAGS) -flto -Wl,-soname,$(@F),-z,nodelete $(filter %.c,$^) -lm -ldl -o $@

$(EMULATOR)/libnvidia-ml.so.1: tests/emulator/nvml.c
	@mkdir -p $(@D)
	$(CC) $(EMULATOR_FLAGS) -Wl,-soname,$(@F) $^ -o $@

$(EMULATOR)/libnvrtc.so.13: tests/emulator/nvrtc.c $(EMULATOR_BASE)
	@mkdir -p $(@D)
	$(CC) $(EMULATOR_FLAGS) -Wl,-soname,$(@F) $(filter %.c,$^) -ldl -o $@
	ln -sfr tests/emulator/translate.py $(@D)
