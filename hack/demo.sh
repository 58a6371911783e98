#!/usr/bin/env bash
# `make demo`: checks the machine, installs what is missing, builds, and runs the demo.
set -euo pipefail
cd "$(dirname "$0")/.."

if ((EUID != 0)); then
	echo "The demo makes namespaces and cgroups, which needs root. Run: sudo make demo" >&2
	exit 1
fi

# The other checks are part of weft-lab, which is quick to build.
hack/tools.sh go
echo "Checking this machine's kernel, memory and disk."
go build -buildvcs=false -o bin/ ./cmd/weft-lab
bin/weft-lab check

missing=$(hack/tools.sh --plan lab ovn-25.03)
if [[ $missing ]]; then
	echo "This will install the following. None of it starts a service."
	echo "  ${missing//$'\n'/$'\n'  }"
	hack/tools.sh lab ovn-25.03
fi

echo "Building Weft, which takes some minutes the first time."
make --no-print-directory --silent build
exec bin/weft-lab demo
