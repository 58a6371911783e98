.PHONY: generate-docs

generate: generate-docs

generate-docs: ## Regenerate only docs/commands.md and docs/metrics.md
	WEFT_GENERATE=1 go test -vet=off -count=1 -run ReferenceIsCurrent ./cmd/weft ./test/manual
