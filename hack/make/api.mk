.PHONY: generate-api check-api

generate: generate-api
check-generated: check-api

generate-api: ## Regenerate only the CRDs and the deep-copy functions
	hack/generate-api.sh

check-api:
	hack/generate-api.sh --check
