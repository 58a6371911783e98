# shellcheck shell=bash disable=SC2154 # tools and arch come from fetch.sh
# Kernels for test/guest, which boots them under emulation.

# install_guest_kernel RELEASE METAPACKAGE [SUITE]: guest/RELEASE gets vmlinuz, initrd and the modules.
install_guest_kernel() {
	local dir=$tools/guest/$1 suite=${3:-bookworm} package work version module
	[[ $arch == amd64 ]] || die "the guest runs this machine's own programs, and is built only for amd64"
	open_suite "$suite"
	package=$(suite_apt "$suite" apt-cache depends "$2" | awk '$1 == "Depends:" && $2 ~ /^linux-image/ { print $2; exit }')
	[[ $package == "linux-image-$1."* ]] || die "Debian $suite's $2 is no longer Linux $1"
	work=$(mktemp -d)
	(cd "$work" && suite_apt "$suite" apt-get -qq download "$package")
	rm -rf "$dir"
	mkdir -p "$dir"
	dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x -C "$dir" --no-same-owner \
		--exclude='*/kernel/sound' --exclude='*/kernel/drivers/'{gpu,media,usb,iio,scsi,infiniband,net/wireless,net/ethernet}
	[[ -d $dir/lib ]] || ln -s usr/lib "$dir/lib"
	mv "$dir"/boot/vmlinuz-* "$dir/vmlinuz"
	version=$(ls "$dir/lib/modules")
	PATH=$PATH:/usr/sbin:/sbin depmod -b "$dir" "$version"

	# The initial file system only has to mount this machine's root.
	mkdir -p "$work/initrd/"{bin,modules}
	cp /bin/busybox "$work/initrd/bin/"
	while read -r module; do
		xz -dcf "$module" >"$work/initrd/modules/$(basename "$module" .xz)"
		echo "insmod /modules/$(basename "$module" .xz)" >>"$work/insmod"
	done < <(PATH=$PATH:/usr/sbin:/sbin modprobe -d "$dir" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
	cat >"$work/initrd/init" <<-END
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		$(cat "$work/insmod")
		mkdir /host
		mount -t 9p -o trans=virtio,ro,cache=loose,msize=524288 host /host
		mount -t tmpfs run /host/run
		mkdir /host/run/work
		mount -t 9p -o trans=virtio,cache=mmap,msize=524288 work /host/run/work
		exec switch_root /host /bin/sh /run/work/init.sh
	END
	chmod 755 "$work/initrd/init"
	(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$dir/initrd"
	rm -rf "$work"
}
