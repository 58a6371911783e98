.PHONY: conformance

conformance: build ## Run all of Gateway API's conformance suite in the lab, and write bin/conformance.yaml
	hack/tools.sh lab conformance
	go test -exec true ./test/conformance >/dev/null
	bin/weft-lab up
	rm -f bin/conformance.yaml
	WEFT_TEST_FULL=1 go test -count=1 -timeout 40m ./test/conformance -args -report-output=$(CURDIR)/bin/conformance.yaml

.PHONY: conformance-network

conformance-network: build ## Run Kubernetes' network tests in the lab, or those that match FOCUS, PARALLEL at a time
	hack/tools.sh lab signetwork
	go build -buildvcs=false -o bin/ ./test/signetwork
	bin/signetwork -focus "$${FOCUS:-}" $(if $(PARALLEL),-parallel $(PARALLEL))
