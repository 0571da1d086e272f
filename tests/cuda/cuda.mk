# `make test-gpu` builds nothing, so that it runs on a GPU host from binaries made elsewhere. docs/internals/gpu.md says how.
.PHONY: test-gpu test-gpu-pack
test-gpu:
	@scripts/test-gpu $(SUITES)

test-gpu-pack: all units python
	SHARED=$(SHARED) tests/cuda/pack.sh $(BIN) $(BUILD) $(BUILD)/test-gpu.tar.xz
