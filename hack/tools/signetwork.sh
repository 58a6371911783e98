# shellcheck shell=bash disable=SC2154 # hack and tools come from tools.sh and fetch.sh
# Kubernetes' own network tests, and what their images are made of.

signetwork_module=$hack/../test/signetwork/suite

signetwork_digest() { cat "$signetwork_module"/{go.mod,suite_test.go} | sha256sum | cut -c 1-12; }

install_signetwork_suite() {
	local dir=$tools/signetwork source
	local go=(env CGO_ENABLED=0 nice go -C "$signetwork_module")
	# These are some 1,900 packages, and the tests mostly wait. So a quick build counts for more than quick code.
	local flags=(-ldflags '-s -w' -gcflags 'k8s.io/...=-N -l -dwarf=false' -gcflags 'github.com/...=-N -l -dwarf=false')
	mkdir -p "$dir"
	"${go[@]}" test -c -vet=off "${flags[@]}" -o "$dir/e2e.test" .
	"${go[@]}" build "${flags[@]}" -o "$dir/" tool
	source=$("${go[@]}" list -m -f '{{.Dir}}' k8s.io/kubernetes)
	install -m 644 -t "$dir" "$source"/test/images/agnhost/porter/localhost.{crt,key}
}

# install_signetwork_root PACKAGE...: one file system that has the programs of all the tests' images.
install_signetwork_root() {
	local root=$tools/debian/signetwork applets applet
	unpack trixie "$root" "$@"
	# What the packages' install scripts would have done.
	ln -s nc.openbsd "$root/usr/bin/nc"
	cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
	cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
	cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc/"
	chmod 1777 "$root/tmp"
	wrap "$root" "$root/usr/bin/busybox" "$root/busybox"
	applets=$("$root/busybox" --list)
	rm "$root/busybox"
	for applet in $applets; do
		[[ -e $root/usr/bin/$applet || -L $root/usr/bin/$applet ]] || ln -s busybox "$root/usr/bin/$applet"
	done
}
