#!/usr/bin/env bash
# Writes bin/release. `make release` sets the variables, and docs/install.md describes the files.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

die() {
	echo "release: $*" >&2
	exit 1
}

native=$(go env GOHOSTARCH)
[[ $VERSION =~ ^[0-9A-Za-z]+([.-][0-9A-Za-z]+)*$ ]] || die "VERSION '$VERSION' cannot be an image's tag and a chart's version; write it like v1.2.3"
[[ $REPOSITORY =~ ^[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$ ]] || die "REPOSITORY '$REPOSITORY' is no image name; write it like registry.example.com/weft, with no tag"
[[ " $ARCHES " == *" $native "* ]] || die "ARCHES must include $native, since the image is of this machine's architecture"

mkdir -p bin
work=$(mktemp -d "$PWD/bin/.release-XXXXXX")
trap 'rm -rf "$work"' EXIT
out=$work/release
mkdir "$out"

# pack ARCHIVE TAR_ARGUMENT...: leaves out owners, times and the builder's umask.
pack() {
	local archive=$1
	shift
	tar -c --owner=0 --group=0 --numeric-owner --mtime=2000-01-01T00:00Z --mode=a+rX,go-w "$@" | gzip -n >"$out/$archive"
}

# build ARCH PACKAGE...
build() {
	local arch=$1
	shift
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath="$TRIMPATH" -buildvcs=false -tags grpcnotrace \
		-ldflags "-s -w -X github.com/weftnet/weft/internal/version.Version=$VERSION" -o "$work/$arch/" "$@"
}

write_binaries() {
	local arch
	for arch in $ARCHES; do
		echo "release: building for $arch"
		build "$arch" ./cmd/weft ./cmd/weft-cni
		pack "weft-$VERSION-linux-$arch.tar.gz" LICENSE -C "$work/$arch" weft weft-cni
	done
}

# weft-lab takes the binaries that lie beside it.
write_images() {
	build "$native" ./cmd/weft-lab tool
	"$work/$native/weft-lab" image --ovn "$OVN" --name "$REPOSITORY:$VERSION" --output "$out/weft-$VERSION-image-$native.tar" >/dev/null
	ovn_image=$("$work/$native/weft-lab" ovn-image --ovn "$OVN" --repository "$REPOSITORY" --output "$out/weft-$VERSION-ovn-image-$native.tar")
	echo "$ovn_image" >"$out/ovn-image.txt"
}

# The chart's default tag is its appVersion. Its own version must be a semantic one.
write_chart() {
	local version=${VERSION#v}
	[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-.+)?$ ]] || version=0.0.0-at-$VERSION
	cp -r deploy/chart "$work/chart"
	cp LICENSE "$work/chart/"
	sed -i "s|^  repository: .*|  repository: $REPOSITORY|" "$work/chart/values.yaml"
	echo "annotations: {weftnet.io/ovn-image: \"$ovn_image\"}" >>"$work/chart/Chart.yaml"
	helm package "$work/chart" --version "$version" --app-version "$VERSION" --destination "$work" >/dev/null
	mv "$work/weft-$version.tgz" "$chart"
}

# The CRDs stand apart, so that deleting the manifest's objects deletes no tenant's.
write_manifests() {
	helm show crds "$chart" >"$out/crds.yaml"
	install -m 755 deploy/certificates.sh "$out/"
	{
		echo "# Weft $VERSION. It needs crds.yaml, and a value"
		echo "# for each word between two pairs of underscores. See docs/install.md."
		helm template weft "$chart" --namespace kube-system --no-hooks --skip-schema-validation --values deploy/manifest-values.yaml
	} >"$out/install.yaml"
}

source_files() {
	if [[ -e .git ]]; then
		git ls-files -z
	else
		find . \( -path ./bin -o -path ./.version \) -prune -o ! -type d -printf '%P\0' | LC_ALL=C sort -z
	fi
}

write_source() {
	echo "$VERSION" >"$work/.version"
	source_files | pack "weft-$VERSION-source.tar.gz" --transform "s|^|weft-$VERSION/|S" --null --files-from - -C "$work" .version
}

chart=$out/weft-$VERSION-chart.tgz
hack/tools.sh helm
write_binaries
write_images
write_chart
write_manifests
write_source
(cd "$out" && sha256sum -- * >"$work/SHA256SUMS")
mv "$work/SHA256SUMS" "$out/"
rm -rf bin/release
mv "$out" bin/release
echo "release: wrote $VERSION to bin/release:"
ls bin/release
