.PHONY: release

# Where the image will be pushed. It becomes the default of the chart and the manifest.
REPOSITORY ?= weft.test/weft
ARCHES ?= amd64 arm64
# With false the binaries name this machine's folders, and share the cache of `make build`.
TRIMPATH ?= true

release: ## Write binaries, image, chart, manifests, source and checksums to bin/release
	VERSION='$(VERSION)' REPOSITORY='$(REPOSITORY)' ARCHES='$(ARCHES)' TRIMPATH='$(TRIMPATH)' OVN='$(OVN)' hack/release.sh
