.PHONY: test-upgrade

test-upgrade: build ## Upgrade a lab from the commit FROM under load, and roll it back
	hack/test-upgrade.sh '$(FROM)'
