.PHONY: conformance

conformance: build ## Run all of Gateway API's conformance suite in the lab, and write bin/conformance.yaml
	hack/tools.sh lab conformance
	go test -exec true ./test/conformance >/dev/null
	bin/weft-lab up
	rm -f bin/conformance.yaml
	WEFT_TEST_FULL=1 go test -count=1 -timeout 40m ./test/conformance -args -report-output=$(CURDIR)/bin/conformance.yaml
