#!/usr/bin/env bash
# Compiles src/ into internal/object, with Go bindings, unless that is up to date.
#
# The object records a digest of its sources and of this script. Comparing digests
# tells a stale object whichever clang built it, and wherever.
set -euo pipefail
export LC_ALL=C
cd "$(dirname "${BASH_SOURCE[0]}")"

digest=$(cat generate.sh src/* ../src/drop.h ../src/map.h ../src/queue.h | sha256sum | cut -d ' ' -f 1)
if [[ ${1:-} != --force ]] && grep -qsF "$digest" internal/object/mesh_bpfel.o; then
	exit
fi

# One little-endian object serves amd64 and arm64: it reads no kernel structure.
go run github.com/cilium/ebpf/cmd/bpf2go -target bpfel -go-package object -output-dir internal/object \
	-output-stem mesh Mesh src/mesh.c -- \
	-O2 -mcpu=v3 -Wall -Werror -I"/usr/include/$(uname -m)-linux-gnu" -DSOURCE_DIGEST="\"$digest\""
