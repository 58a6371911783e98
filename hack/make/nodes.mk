.PHONY: test-nodes

test-nodes: ## Install a release on two emulated nodes, on each kernel or on KERNEL=6.1, 6.12 or newest
	@((EUID == 0)) || { echo "This makes namespaces and disks, which needs root; run it with sudo." >&2; exit 1; }
	hack/tools.sh nodes
	$(MAKE) --no-print-directory release VERSION=v1.0.0 REPOSITORY=registry.example.com/weft ARCHES=amd64 TRIMPATH=false
	WEFT_NODES_KERNEL=$(or $(KERNEL),all) go test -v -count=1 -timeout 3h \
		-exec 'unshare --net --pid --mount-proc --kill-child' ./test/nodes
