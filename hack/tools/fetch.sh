# shellcheck shell=bash disable=SC2154 # hack comes from tools.sh
# Bookkeeping for hack/tools.sh, and the programs that come from their makers' releases.

tools=${WEFT_TOOLS:-$HOME/.cache/weft}
plan_only=
case $(uname -m) in
aarch64) arch=arm64 ;;
*) arch=amd64 ;;
esac

die() {
	echo "tools: $*" >&2
	exit 1
}

# need TITLE COMMAND...: runs COMMAND unless it has succeeded before. Changing
# TITLE or COMMAND makes it run again.
need() {
	local title=$1 stamp
	shift
	stamp=$tools/installed/$(tr -cs 'A-Za-z0-9.' _ <<<"$title ${*//$tools/}")
	[[ -e $stamp ]] && return
	if [[ $plan_only ]]; then
		echo "$title, under $tools"
		return
	fi
	mkdir -p "$tools/installed" "$tools/bin"
	(
		flock 9
		[[ -e $stamp ]] && exit
		echo "tools: installing $title" >&2
		"$@"
		touch "$stamp"
	) 9>"$stamp.lock"
}

# packages NAME...: installs distribution packages that start no service.
packages() {
	command -v dpkg-query >/dev/null || die "this is not Debian or Ubuntu; the equivalents of these packages are needed: $*"
	local name missing=() sudo=()
	for name in "$@"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
	done
	((${#missing[@]})) || return 0
	if [[ $plan_only ]]; then
		echo "${missing[*]}, with apt"
		return
	fi
	if ((EUID != 0)); then
		sudo=(sudo)
		[[ -t 0 ]] || sudo+=(-n)
		"${sudo[@]}" true 2>/dev/null || die "packages are missing; as root, run: apt-get install ${missing[*]}"
	fi
	echo "tools: installing ${missing[*]}" >&2
	local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
	# One unreachable third-party source must not stop the install.
	"${apt[@]}" update || true
	"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# from_path PROGRAM VERSION ARGS...: adopts the PROGRAM on PATH if ARGS make it print VERSION.
from_path() {
	local program=$1 version=$2 found
	shift 2
	found=$(command -v "$program") || return 1
	[[ $("$found" "$@" 2>&1) == *"$version"* ]] || return 1
	[[ $found -ef $tools/bin/$program ]] || ln -sf "$found" "$tools/bin/$program"
}

# from_conda PACKAGE VERSION PROGRAM...
from_conda() {
	local package=$1 version=$2 program
	shift 2
	command -v micromamba >/dev/null || return 1
	local prefix=$tools/conda/$package
	rm -rf "$prefix"
	micromamba create -q -y -r "$tools/conda/.root" -p "$prefix" -c conda-forge "$package=$version" >&2 || return 1
	for program in "$@"; do
		[[ -x $prefix/bin/$program ]] || return 1
		ln -sf "$prefix/bin/$program" "$tools/bin/$program"
	done
}

# download URL CHECKSUM_URL FILE
download() {
	local url=$1 checksums=$2 file=$3 sum
	packages curl ca-certificates
	curl -fsSL --retry 3 -o "$file" "$url" || die "cannot download $url"
	sum=$(sha256sum "$file" | cut -d' ' -f1)
	[[ $(curl -fsSL --retry 3 "$checksums") == *"$sum"* ]] || die "$url does not match $checksums"
}

# from_release PROGRAM URL CHECKSUM_URL: URL is the program, or a .tar.gz that holds it.
from_release() {
	local program=$1 url=$2 work
	work=$(mktemp -d)
	download "$url" "$3" "$work/download"
	case $url in
	*.tar.gz | *.tgz)
		tar -xzf "$work/download" -C "$work"
		mv "$(find "$work" -type f -name "$program")" "$work/download"
		;;
	esac
	rm -f "$tools/bin/$program"
	install -m 755 "$work/download" "$tools/bin/$program"
	rm -rf "$work"
}

install_golangci_lint() {
	local v=$GOLANGCI_LINT_VERSION
	local base=https://github.com/golangci/golangci-lint/releases/download/v$v/golangci-lint-$v
	from_path golangci-lint "$v" version ||
		from_conda golangci-lint "$v" golangci-lint ||
		from_release golangci-lint "$base-linux-$arch.tar.gz" "$base-checksums.txt"
}

install_helm() {
	local url=https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz
	from_path helm "$HELM_VERSION" version ||
		from_conda kubernetes-helm "$HELM_VERSION" helm ||
		from_release helm "$url" "$url.sha256sum"
}

install_kubernetes() {
	kubernetes_programs kubernetes-server --version kube-apiserver kube-controller-manager kube-scheduler
	kubernetes_programs kubernetes-node --version kubelet kube-proxy
	kubernetes_programs kubernetes-client "version --client" kubectl
}

# kubernetes_programs CONDA_PACKAGE VERSION_ARGS PROGRAM...
kubernetes_programs() {
	local package=$1 args=$2 program url missing=()
	shift 2
	for program in "$@"; do
		# shellcheck disable=SC2086 # args is a list of words
		from_path "$program" "$KUBERNETES_VERSION" $args || missing+=("$program")
	done
	((${#missing[@]})) || return 0
	from_conda "$package" "$KUBERNETES_VERSION" "${missing[@]}" && return
	for program in "${missing[@]}"; do
		url=https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$arch/$program
		from_release "$program" "$url" "$url.sha256"
	done
}

install_traefik() {
	local v=$TRAEFIK_VERSION
	local base=https://github.com/traefik/traefik/releases/download/v$v/traefik_v$v
	from_path traefik "$v" version ||
		from_conda traefik "$v" traefik ||
		from_release traefik "${base}_linux_$arch.tar.gz" "${base}_checksums.txt"
}

install_coredns() {
	local v=$COREDNS_VERSION
	local url=https://github.com/coredns/coredns/releases/download/v$v/coredns_${v}_linux_$arch.tgz
	from_path coredns "$v" -version ||
		from_conda coredns "$v" coredns ||
		from_release coredns "$url" "$url.sha256"
}

gateway_api_version() { awk '$1 == "sigs.k8s.io/gateway-api" { print $2 }' "$hack/../go.mod"; }

install_gateway_api() {
	local module=sigs.k8s.io/gateway-api source
	go -C "$hack" mod download "$module"
	source=$(go -C "$hack" list -m -f '{{.Dir}}' "$module")
	rm -rf "$tools/gateway-api"
	install -D -m 644 -t "$tools/gateway-api" "$source"/config/crd/experimental/gateway.*.yaml
}

go_version() { awk '$1 == "go" { print $2 }' "$hack/../go.mod"; }

install_go() {
	local url work
	url=https://dl.google.com/go/go$(go_version).linux-$arch.tar.gz
	work=$(mktemp -d)
	download "$url" "$url.sha256" "$work/go.tar.gz"
	rm -rf "$tools/go"
	tar -xzf "$work/go.tar.gz" -C "$tools"
	ln -sf "$tools/go/bin/go" "$tools/bin/go"
	rm -rf "$work"
}
