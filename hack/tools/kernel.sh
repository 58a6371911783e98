# shellcheck shell=bash disable=SC2154 # arch comes from fetch.sh
# Debian's kernels, made ready for QEMU's -kernel and -initrd.

# unpack_kernel SUITE METAPACKAGE DIR: DIR gets vmlinuz and lib/modules.
unpack_kernel() {
	local suite=$1 dir=$3 debs deb image
	[[ $arch == amd64 ]] || die "emulated machines run this machine's own programs, and are built only for amd64"
	open_suite "$suite"
	image=$(kernel_parts "$suite" "$2" image)
	debs=$(mktemp -d)
	# Newer kernels come in parts.
	# shellcheck disable=SC2046 # one package per word
	(cd "$debs" && suite_apt "$suite" apt-get -qq download "$image" $(kernel_parts "$suite" "$image" 'base|binary|modules'))
	mkdir -p "$dir/usr/lib"
	ln -s usr/lib "$dir/lib"
	for deb in "$debs"/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$dir" --keep-directory-symlink --no-same-owner \
			--exclude='*/kernel/sound' --exclude='*/kernel/drivers/'{gpu,media,usb,iio,scsi,infiniband,net/wireless,net/ethernet}
	done
	rm -rf "$debs"
	mv "$(find "$dir" -type f -name 'vmlinuz*' -print -quit)" "$dir/vmlinuz"
	PATH=$PATH:/usr/sbin:/sbin depmod -b "$dir" "$(ls "$dir/lib/modules")"
}

# kernel_parts SUITE PACKAGE KINDS: prints the dependencies of PACKAGE that are named linux-KIND-VERSION.
kernel_parts() { suite_apt "$1" apt-cache depends "$2" | awk -v name="^linux-($3)-[0-9]" '$1 == "Depends:" && $2 ~ name { print $2 }'; }

# write_initrd KERNEL_DIR FILE MODULE...: its init loads the modules, then runs the script on standard input.
write_initrd() {
	local dir=$1 file=$2 work module name
	shift 2
	work=$(mktemp -d)
	mkdir "$work"/{bin,modules}
	cp /bin/busybox "$work/bin/"
	printf '%s\n' '#!/bin/busybox sh' '/bin/busybox --install -s /bin' >"$work/init"
	while read -r module; do
		name=modules/$(basename "$module" .xz)
		xz -dcf "$module" >"$work/$name"
		echo "insmod /$name" >>"$work/init"
	done < <(PATH=$PATH:/usr/sbin:/sbin modprobe -d "$dir" -S "$(ls "$dir/lib/modules")" --show-depends -a "$@" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
	cat >>"$work/init"
	chmod 755 "$work/init"
	(cd "$work" && find . | cpio --quiet -o -H newc) >"$file"
	rm -rf "$work"
}
