# `make test-aarch64` cross-compiles the runtime for Jetson-like machines, and runs a CPU plan under qemu-user.
AARCH64         := $(BUILD)/aarch64
AARCH64_SYSROOT := $(abspath $(AARCH64))/sysroot

.PHONY: test-aarch64
test-aarch64:
	@scripts/install-packages build test aarch64
	@test -f $(AARCH64_SYSROOT)/usr/include/archive.h || tests/aarch64/fetch-sysroot $(AARCH64_SYSROOT)
	@$(BUILD_IN_PARALLEL) --silent all
	$(BUILD_IN_PARALLEL) --silent runtime BUILD=$(AARCH64) CC='aarch64-linux-gnu-gcc --sysroot=$(AARCH64_SYSROOT)'
	$(BATS) tests/aarch64
