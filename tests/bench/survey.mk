# `make bench-survey ROWS=lstm` times on a GPU what `make bench` leaves out; `make bench-survey-pack` packs that for another host.
.PHONY: bench-survey bench-survey-pack
bench-survey: all runtime $(BUILD)/tests/unit/runtime python-torch
	PATH=$(QUENCH_BIN):$$PATH PYTHONPATH=python $(PYTHON) tests/bench/survey.py --models $(SHARED)/models \
		--unit $(BUILD)/tests/unit/runtime '$(ROWS)' > $(BUILD)/survey.jsonl

bench-survey-pack: all runtime $(BUILD)/tests/unit/runtime
	tests/bench/survey-pack.sh $(BIN) $(BUILD) $(SHARED)/models $(BUILD)/bench/survey
