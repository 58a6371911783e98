.PHONY: bpf

generate: bpf

bpf: ## Recompile the BPF programs if their source has changed
	hack/tools.sh bpf
	bpf/generate.sh
	bpf/mesh/generate.sh
