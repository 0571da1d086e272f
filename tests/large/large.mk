# A model past 2 GB under a cap on memory, and a graph of 100,000 nodes. Needs 6 GB of disk.
.PHONY: test-large
test-large:
	@$(MAKE) --no-print-directory test SUITES=tests/large
