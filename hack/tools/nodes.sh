# shellcheck shell=bash disable=SC2154 # tools and hack come from tools.sh
# The disks and kernels of test/nodes.

node_files=$hack/../test/nodes

# Changes whenever the root file system has to be made again.
node_root_digest() { find "$node_files/root" "$node_files/customize.sh" -type f | LC_ALL=C sort | xargs cat | sha256sum | cut -c1-12; }

# install_node_root PACKAGE...: nodes/root.img is Debian 13 with no kernel, and nodes/key opens its ssh server.
install_node_root() {
	local dir=$tools/nodes IFS=,
	local root=$dir/root
	rm -rf "$root" "$dir"/{root.img,key,key.pub}
	mkdir -p "$dir"
	open_suite trixie
	mmdebstrap --quiet --variant=apt --include="$*" trixie "$root" "$tools/apt/trixie/etc/apt/sources.list"
	cp -r "$node_files/root/." "$root"
	install -t "$root/usr/local/bin" "$tools"/bin/{kubeadm,kubelet}
	ssh-keygen -q -t ed25519 -N '' -C weft-nodes -f "$dir/key"
	install -D -m 600 "$dir/key.pub" "$root/root/.ssh/authorized_keys"
	chroot "$root" sh <"$node_files/customize.sh"
	/sbin/mke2fs -q -t ext4 -d "$root" "$dir/root.img" 20G
	rm -rf "$root"
}

# install_node_kernel NAME SUITE: nodes/NAME gets the suite's default kernel as vmlinuz, initrd and modules.img.
install_node_kernel() {
	local dir=$tools/nodes/$1 work
	work=$(mktemp -d)
	unpack_kernel "$2" linux-image-amd64 "$work"
	rm -rf "$dir"
	mkdir -p "$dir"
	mv "$work/vmlinuz" "$dir/"
	# kubeadm reads the configuration, and finds it beside the modules too. The newest packages have it there.
	[[ ! -d $work/boot ]] || find "$work/boot" -name 'config-*' -exec cp --remove-destination {} "$(echo "$work"/lib/modules/*)/config" \;
	/sbin/mke2fs -q -t ext4 -d "$work/lib/modules/" "$dir/modules.img" 2G
	write_initrd "$work" "$dir/initrd" virtio_pci virtio_blk ext4 <<-END
		mkdir -p /dev /node
		mount -t devtmpfs dev /dev
		mount -t ext4 /dev/vda /node
		mount -t ext4 -o ro /dev/vdb /node/usr/lib/modules
		exec switch_root /node /sbin/init
	END
	rm -rf "$work"
}
