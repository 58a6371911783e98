#!/usr/bin/env bash
# Starts a lab from the commit $1, then upgrades it to this checkout under load and rolls it back.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=$(git rev-parse --quiet --verify "${1:-}^{commit}") || {
	echo "Name the commit to upgrade from: make test-upgrade FROM=COMMIT" >&2
	exit 2
}
earlier=$PWD/bin/upgrade-from
rm -rf "$earlier"
mkdir -p "$earlier"
git archive "$commit" | tar -x -C "$earlier"
make --no-print-directory -C "$earlier" build VERSION="${commit:0:7}"
# weft-lab installs the checkout that it lies in. This one sets up the hosts as the test expects them, with the tools that it needs.
cp bin/weft-lab "$earlier/bin/weft-lab"
cp -r hack/tools.sh hack/tools "$earlier/hack/"
if [[ ! -e $earlier/bin/portmap ]]; then
	# That release expects its nodes to have these plugins.
	export WEFT_LAB_CNI_PLUGINS=$earlier/plugins
	install -D -t "$WEFT_LAB_CNI_PLUGINS" bin/{loopback,portmap}
	cp bin/{loopback,portmap} "$earlier/bin/"
fi
go test -exec true ./test/e2e >/dev/null
bin/weft-lab down
trap 'bin/weft-lab down; rm -rf "$earlier"' EXIT
"$earlier/bin/weft-lab" up
WEFT_TEST_FULL=1 WEFT_UPGRADE_FROM=$commit go test -v -count=1 -timeout 30m -run '^TestUpgradeAndRollback$' ./test/e2e
