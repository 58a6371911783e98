# test/bench/bench.go says how to add a benchmark.
BENCH_PACKAGES += ./agent/internal/datapath ./bpf ./egress/internal/replica ./test/bench ./test/e2e ./test/guest

.PHONY: bench

bench: build ## Run every benchmark, or the one in BENCH=NAME, and write bin/bench.json
	rm -f bin/bench.json
	WEFT_BENCH=$(or $(BENCH),all) WEFT_BENCH_OUTPUT=$(CURDIR)/bin/bench.json \
		go test -count=1 -p 1 -v -timeout 2h -run '^TestBench' $(sort $(BENCH_PACKAGES))
	@test -e bin/bench.json || { echo "There is no benchmark called '$(BENCH)'; the lines above name them all." >&2; exit 1; }
	@cat bin/bench.json
