#!/usr/bin/env bash
# Writes the deep-copy functions and the chart's CRDs from the types under api/.
# With --check it writes nothing, and fails if the committed files are stale.
# Arguments limit it to some packages, such as ./api/nad/...
set -euo pipefail
cd "$(dirname "$0")/.."

version=v0.23.0
bin=${WEFT_TOOLS:-$HOME/.cache/weft}/bin
crds=deploy/chart/crds

# Installed by version, so that it and its dependencies stay out of go.mod.
if [[ $("$bin/controller-gen" --version 2>/dev/null) != *"$version" ]]; then
	GOBIN=$bin go install "sigs.k8s.io/controller-tools/cmd/controller-gen@$version"
fi

generate() {
	# Address counts are floats, which controller-gen calls dangerous.
	"$bin/controller-gen" object crd:allowDangerousTypes=true "${@/#/paths=}" "output:crd:dir=$crds"
}

if [[ ${1:-} != --check ]]; then
	generate "${@:-./api/...}"
	exit
fi

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r go.mod go.sum api "$copy"
(cd "$copy" && generate ./api/...)
if ! { diff -ru api "$copy/api" && diff -ru "$crds" "$copy/$crds"; }; then
	echo "The generated API files are stale: run 'make generate-api'." >&2
	exit 1
fi
