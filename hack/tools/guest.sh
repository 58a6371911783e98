# shellcheck shell=bash disable=SC2154 # tools comes from fetch.sh
# Kernels for test/guest, which boots them under emulation.

# install_guest_kernel RELEASE METAPACKAGE [SUITE]: guest/RELEASE gets vmlinuz, initrd and the modules.
install_guest_kernel() {
	local dir=$tools/guest/$1 suite=${3:-bookworm}
	rm -rf "$dir"
	unpack_kernel "$suite" "$2" "$dir"
	[[ $(ls "$dir/lib/modules") == "$1."* ]] || die "Debian $suite's $2 is no longer Linux $1"
	# The initial file system only has to mount this machine's root.
	write_initrd "$dir" "$dir/initrd" virtio_pci 9pnet_virtio 9p <<-END
		mkdir /host
		mount -t 9p -o trans=virtio,ro,cache=loose,msize=524288 host /host
		mount -t tmpfs run /host/run
		mkdir /host/run/work
		mount -t 9p -o trans=virtio,cache=mmap,msize=524288 work /host/run/work
		exec switch_root /host /bin/sh /run/work/init.sh
	END
}
