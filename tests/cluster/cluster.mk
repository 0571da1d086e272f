# The farm under a real Slurm and under GNU parallel over ssh. The suite starts and stops its servers, on loopback.
# It installs nothing, as those packages start services of their own: it skips what it does not find.
.PHONY: test-cluster
test-cluster:
	@$(MAKE) --no-print-directory test SUITES=tests/cluster
