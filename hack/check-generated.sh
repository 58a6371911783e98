#!/usr/bin/env bash
# Runs `make generate` and fails if that changed a file.
set -euo pipefail
cd "$(dirname "$0")/.."

checksums() { find . \( -name .git -o -path ./bin \) -prune -o -type f -print0 | sort -z | xargs -0 sha256sum; }

before=$(checksums)
make --no-print-directory generate
# That trusts a digest inside the object. The compiler is pinned, so the bytes can be compared too.
bpf/generate.sh --force
bpf/mesh/generate.sh --force
changed=$(diff <(echo "$before") <(checksums) | awk '/^[<>]/ { print $3 }' | sort -u) || true
if [[ $changed ]]; then
	printf '%s\n' "These generated files were stale, and have been rewritten:" "$changed" >&2
	exit 1
fi
