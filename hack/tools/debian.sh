# shellcheck shell=bash disable=SC2154 # tools and arch come from fetch.sh
# Programs unpacked from Debian's archive, whatever the machine's own release.
# No maintainer script runs, so nothing needs root and no service starts.

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# suite_apt SUITE COMMAND...: runs an apt command against a private, empty system.
suite_apt() {
	local dir=$tools/apt/$1
	shift
	APT_CONFIG=$dir/apt.conf flock "$dir" "$@"
}

# debian_mirror [-security]: prints where this machine gets Debian's packages, or their security updates.
debian_mirror() {
	local suffix=${1:-} ID='' VERSION_CODENAME='' mirror=''
	eval "$(grep -E '^(ID|VERSION_CODENAME)=' /etc/os-release)"
	if [[ ${WEFT_DEBIAN_MIRROR:-} ]]; then
		mirror=${WEFT_DEBIAN_MIRROR%/}$suffix
	elif [[ $ID == debian ]]; then
		# Other vendors use Debian's names for suites too. The origin tells them apart, once apt has fetched its lists.
		local sources=(apt-get indextargets --format '$(REPO_URI)' "Release: $VERSION_CODENAME$suffix" 'Component: main')
		mirror=$({ "${sources[@]}" 'Origin: Debian' && "${sources[@]}" --no-release-info; } | sed -n 1p)
	fi
	[[ $mirror ]] || die "apt has no source for Debian$suffix; set WEFT_DEBIAN_MIRROR to a mirror's address, such as http://HOST/debian"
	echo "$mirror"
}

open_suite() {
	local suite=$1 dir=$tools/apt/$1 mirror security
	mirror=$(debian_mirror)
	security=$(debian_mirror -security)
	[[ -e $debian_keyring ]] || packages debian-archive-keyring
	mkdir -p "$dir"/{etc/apt/{apt.conf.d,preferences.d},var/lib/apt/lists/partial,var/cache/apt/archives/partial}
	touch "$dir/status"
	{
		echo "deb [signed-by=$debian_keyring] $mirror $suite main"
		# Backports get their security updates as newer backports.
		[[ $suite == *-backports ]] || echo "deb [signed-by=$debian_keyring] $security $suite-security main"
	} >"$dir/etc/apt/sources.list"
	cat >"$dir/apt.conf" <<-END
		Dir "$dir";
		Dir::State::status "$dir/status";
		APT::Architecture "$arch";
		APT::Install-Recommends "false";
		APT::Sandbox::User "$(id -un)";
		Acquire::Languages "none";
		Acquire::Retries "3";
	END
	suite_apt "$suite" apt-get -qq update --error-on=any
}

# with_libraries SUITE PACKAGE...: prints the packages and the shared libraries that they need.
with_libraries() {
	local suite=$1
	shift
	printf '%s\n' "$@"
	suite_apt "$suite" apt-get -s install "$@" | awk '$1 == "Inst" && $2 ~ /^(lib|zlib)/ && $2 !~ /python|perl|-(bin|modules|runtime)$/ { print $2 }'
}

# unpack SUITE ROOT PACKAGE...: makes ROOT a file system holding the packages and their libraries.
unpack() {
	local suite=$1 root=$2 debs deb dir names
	shift 2
	open_suite "$suite"
	names=$(with_libraries "$suite" "$@" | sort -u)
	debs=$(mktemp -d)
	# shellcheck disable=SC2086 # one package per word
	(cd "$debs" && suite_apt "$suite" apt-get -qq download $names)
	rm -rf "$root"
	mkdir -p "$root/var/lib/dpkg/status.d"
	for dir in bin sbin lib lib64; do
		mkdir -p "$root/usr/$dir"
		ln -s "usr/$dir" "$root/$dir"
	done
	for deb in "$debs"/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink --no-same-owner \
			--exclude=./usr/share/{man,info,locale,lintian} --exclude='./usr/share/doc/*/*.gz' --exclude='./usr/lib/*/gconv'
		# Image scanners read these.
		dpkg-deb -f "$deb" >"$root/var/lib/dpkg/status.d/$(dpkg-deb -f "$deb" Package)"
	done
	rm -rf "$debs"
}

# wrap ROOT PROGRAM WRAPPER [ARGUMENT...]: writes a script that runs PROGRAM with ROOT's own libraries.
wrap() {
	local root=$1 program=$2 wrapper=$3 loader libs
	shift 3
	loader=$(find "$root/usr/lib" -type f -name 'ld-linux*' | head -n 1)
	libs=$(dirname "$loader")
	rm -f "$wrapper"
	cat >"$wrapper" <<-END
		#!/bin/sh
		exec '$loader' --library-path '$libs:$libs/frr:$root/usr/lib' --argv0 '$(basename "$wrapper")' '$program' ${*@Q} "\$@"
	END
	chmod 755 "$wrapper"
}

# debian_programs SUITE PACKAGE PROGRAM[=NAME]...: puts programs of one package in bin/.
debian_programs() {
	local suite=$1 package=$2 root=$tools/debian/$2 program
	shift 2
	unpack "$suite" "$root" "$package"
	for program in "$@"; do
		wrap "$root" "$(find "$root/usr" -type f -perm -u+x -name "${program%=*}" | head -n 1)" "$tools/bin/${program#*=}"
	done
}

# install_ovn VERSION SUITE: root/ is the base of Weft's image, and bin/ runs its programs on this machine.
install_ovn() {
	local dir=$tools/ovn/$1 suite=$2 program
	local root=$dir/root
	unpack "$suite" "$root" ovn-{common,central,host} openvswitch-{common,switch} \
		base-files netbase ca-certificates bash dash coreutils grep sed iproute2 kmod nftables
	grep -q "^Version: $1" "$root/var/lib/dpkg/status.d/ovn-common" || die "Debian $suite no longer has OVN $1"

	# What the packages' install scripts would have done.
	ln -sf ../lib/openvswitch-switch/ovs-vswitchd "$root/usr/sbin/ovs-vswitchd"
	mkdir -p "$root/etc/ssl/certs"
	cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
	printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
	printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
	rm -rf "$root/var/run"
	ln -s ../run "$root/var/run"
	chmod 1777 "$root/tmp"

	mkdir -p "$dir/bin" "$dir/share"
	for program in "$root"/usr/{bin,sbin}/{ovn,ovs}*; do
		[[ -f $program && $(head -c 4 "$program" | tail -c 3) == ELF ]] || continue
		wrap "$root" "$program" "$dir/bin/$(basename "$program")"
	done
	cp "$root"/usr/share/ovn/ovn-{nb,sb}.ovsschema "$root/usr/share/openvswitch/vswitch.ovsschema" "$dir/share/"
}

# install_valkey VERSION: valkey/ is the layer of Weft's image that adds Valkey's server to that OVN's root.
install_valkey() {
	local base=$tools/ovn/$1/root root=$tools/ovn/$1/valkey file
	unpack trixie "$root" valkey-server valkey-tools
	rm -rf "$root"/{etc,usr/lib/systemd,usr/bin/valkey-benchmark}
	while IFS= read -r file; do
		! cmp -s "$root/$file" "$base/$file" || rm "$root/$file"
	done < <(find "$root" -type f -printf '%P\n')
}

# These re-execute themselves, so they run without a wrapper, on the machine's C library.
install_runtime() {
	local root=$tools/debian/runtime program
	unpack bookworm "$root" containerd runc
	for program in bin/containerd bin/containerd-shim-runc-v2 bin/ctr sbin/runc; do
		ln -sf "$root/usr/$program" "$tools/bin/"
	done
}

# The compiler is pinned so that the committed BPF objects can be reproduced anywhere.
install_clang() {
	local root=$tools/debian/clang
	unpack bookworm "$root" clang-14 llvm-14 libbpf-dev linux-libc-dev
	wrap "$root" "$root/usr/lib/llvm-14/bin/llvm-objcopy" "$tools/bin/llvm-strip"
	wrap "$root" "$root/usr/lib/llvm-14/bin/clang" "$tools/bin/clang" -fintegrated-cc1 --sysroot="$root" \
		-resource-dir "$root"/usr/lib/llvm-14/lib/clang/14.* -I"$root/usr/include/$(uname -m)-linux-gnu"
}

install_frr() {
	debian_programs bookworm frr zebra bgpd bfdd staticd vtysh
}

# install_newer_proxies SUITE: puts haproxy3 and nginx126 in bin/, beside the older builds.
install_newer_proxies() {
	local root=$tools/debian/proxies
	unpack "$1" "$root" haproxy nginx libnginx-mod-stream
	grep -q '^Version: 3\.0\.' "$root/var/lib/dpkg/status.d/haproxy" || die "Debian $1 no longer has HAProxy 3.0"
	grep -q '^Version: 1\.26\.' "$root/var/lib/dpkg/status.d/nginx" || die "Debian $1 no longer has nginx 1.26"
	wrap "$root" "$root/usr/sbin/haproxy" "$tools/bin/haproxy3"
	wrap "$root" "$root/usr/sbin/nginx" "$tools/bin/nginx126"
}

# install_firewalld SUITE: a root that runs firewalld and a D-Bus for it.
install_firewalld() {
	unpack "$1" "$tools/debian/firewalld" firewalld dbus-daemon nftables netbase gir1.2-{glib-2.0,girepository-2.0} \
		python3-{minimal,firewall,dbus,gi,nftables} python3.13-minimal libpython3.13-{minimal,stdlib}
}
