# `make help` lists the targets. Further ones live in hack/make/*.mk.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build

export WEFT_TOOLS ?= $(HOME)/.cache/weft
export PATH := $(WEFT_TOOLS)/bin:$(PATH):/usr/local/go/bin:/usr/sbin:/sbin
# One setting everywhere but under the race detector, so that builds share a cache.
export CGO_ENABLED := 0

# The OVN release in the image.
OVN ?= 25.03
# A release's source archive has .version in place of .git.
VERSION ?= $(shell cat .version 2>/dev/null || git --git-dir=.git describe --tags --always --dirty 2>/dev/null || echo dev)

.PHONY: build image lint generate check-generated unit e2e test test-full demo clean help

# grpcnotrace leaves out gRPC's debugging pages, whose templates would make the linker keep 30 MB of unused methods.
build: ## Build bin/weft, bin/weft-lab and the CNI plugins
	go build -buildvcs=false -tags grpcnotrace -ldflags '-s -w -X github.com/weftnet/weft/internal/version.Version=$(VERSION)' -o bin/ ./cmd/... tool

image: build ## Write the container images to bin/weft-image.tar and bin/weft-ovn-image.tar
	bin/weft-lab image --ovn $(OVN) --output bin/weft-image.tar $(if $(IMAGE),--name $(IMAGE))
	bin/weft-lab ovn-image --ovn $(OVN) --output bin/weft-ovn-image.tar

# golangci-lint's cache holds absolute paths, so one that another checkout filled gives false findings.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: ## Run go vet and golangci-lint on all code
	hack/tools.sh lint
	go vet ./...
	GOGC=400 GOMEMLIMIT=4GiB golangci-lint run ./...

generate: ## Regenerate the CRDs, the deep-copy functions, the BPF objects and the reference pages
	hack/tools.sh bpf
	go generate ./...

check-generated: ## Fail if a generated file differs from its source
	hack/check-generated.sh

unit: ## Run the tests that need no lab, with the race detector
	hack/test.sh unit

e2e: ## Run the end-to-end tests in a fresh lab
	hack/test.sh e2e

test: ## Lint, then run the unit and end-to-end tests
	hack/test.sh lint generated unit e2e

test-full: ## Also run the slow suites
	WEFT_TEST_FULL=1 hack/test.sh lint generated unit e2e

demo: ## Start the lab and show Weft at work
	@hack/demo.sh

clean: ## Remove bin/
	rm -rf bin

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

-include hack/make/*.mk
