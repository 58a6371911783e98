.PHONY: generate-api check-api

generate: generate-api
check-generated: check-api

generate-api: ## Regenerate only the CRDs, the offline schemas and the deep-copy functions
	hack/generate-api.sh
	WEFT_GENERATE=1 go test -vet=off -count=1 -run SchemasAreCurrent ./internal/manifest/crdschema

check-api:
	hack/generate-api.sh --check
