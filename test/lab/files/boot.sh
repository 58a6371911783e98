#!/bin/bash
# Process 1 of a lab host: gives it a file system of its own, then keeps its daemons running.
set -euo pipefail
host=$1

mount_cgroups() {
	local controllers hierarchy
	if [[ $unified ]]; then
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		# Only a cgroup without processes can hand controllers to its children.
		mkdir /sys/fs/cgroup/init
		echo 1 >/sys/fs/cgroup/init/cgroup.procs
		read -ra controllers </sys/fs/cgroup/cgroup.controllers
		echo "${controllers[*]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
		return
	fi
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		hierarchy=${controllers#name=}
		mkdir "/sys/fs/cgroup/${hierarchy:-unified}"
		case $controllers in
		'') mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
		name=*) mount -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/$hierarchy" ;;
		*) mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$hierarchy" ;;
		esac
		if [[ $hierarchy == *,* ]]; then
			for controllers in ${hierarchy//,/ }; do ln -s "$hierarchy" "/sys/fs/cgroup/$controllers"; done
		fi
	done </proc/self/cgroup
}

mount_kernel() {
	unified=
	[[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || unified=1
	mount -t proc proc /proc
	umount -l /sys
	mount -t sysfs sysfs /sys
	mount -t bpf bpf /sys/fs/bpf
	mount_cgroups
}

mount_disk() {
	local dir disk=/run/lab/$host
	mount -t tmpfs -o mode=755 tmpfs /run
	mount --mkdir --bind "$LAB" /run/lab/dir
	mount --mkdir --bind "$TOOLS" /run/lab/tools
	ln -s "dir/$host" "$disk"
	for dir in etc opt usr; do
		mkdir -p "$disk/overlay/$dir"/{upper,work}
		mount -t overlay -o "lowerdir=/$dir,upperdir=$disk/overlay/$dir/upper,workdir=$disk/overlay/$dir/work" overlay "/$dir"
	done
	mkdir -p "$disk/lib"
	mount --bind "$disk/lib" /var/lib
	mount --bind "$disk/log" /var/log
	# These keep their paths, though /var/lib is now the host's own.
	mount --mkdir --bind /run/lab/dir "$LAB"
	mount --mkdir --bind /run/lab/tools "$TOOLS"
}

# The kubelet insists on settings that are not per namespace. It is shown files
# that hold them, and the machine keeps its own.
pretend_sysctls() {
	local setting
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/lab/${setting##*/}"
		mount --bind "/run/lab/${setting##*/}" "/proc/sys/${setting%=*}"
	done
}

# A veth leaves checksums for hardware that never comes. Open vSwitch's
# userspace datapath would pass such packets on unfinished.
finish_checksums() {
	local device
	for device in /sys/class/net/eth*; do ethtool -K "${device##*/}" tx off >/dev/null; done
}

# daemon COMMAND...: restarts COMMAND when it ends.
daemon() {
	while :; do
		"$@" >>"/var/log/$1.log" 2>&1 || true
		sleep 1
	done &
}

start_kubelet() {
	pretend_sysctls
	daemon containerd --config "$LAB/containerd.toml"
	until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
	daemon kubelet --config "$LAB/kubelet.yaml" --node-ip "$NODE_IPS" \
		--tls-cert-file "$LAB/pki/$host.crt" --tls-private-key-file "$LAB/pki/$host.key" "$@"
}

# Runs kube-proxy for as long as the chart's values ask for it.
optional_kube_proxy() {
	until [[ -e $LAB/kube-proxy-wanted ]]; do sleep 1; done
	kube-proxy --kubeconfig "$LAB/pki/kube-proxy.conf" --proxy-mode nftables --cluster-cidr "$POD_CIDR" \
		--conntrack-max-per-core 0 --oom-score-adj 0 &
	while [[ -e $LAB/kube-proxy-wanted ]] && kill -0 $!; do sleep 1; done
	kill $! || true
	wait $! || true
	[[ -e $LAB/kube-proxy-wanted ]] || nft 'delete table ip kube-proxy; delete table ip6 kube-proxy'
}

start_node() {
	sysctl -q net.ipv4.ip_forward=1
	[[ -z ${CNI_PLUGINS:-} ]] || install -D -t /opt/cni/bin "$CNI_PLUGINS"/*
	start_kubelet --kubeconfig "$LAB/pki/$host.conf"
	daemon optional_kube_proxy
}

start_control() {
	local pki=$LAB/pki
	finish_checksums
	daemon etcd --data-dir /var/lib/etcd --unsafe-no-fsync --log-level warn
	daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "${NODE_IPS%,*}" \
		--service-cluster-ip-range "$SERVICE_CIDR" --allow-privileged --authorization-mode Node,RBAC \
		--enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
		--client-ca-file "$pki/ca.crt" --tls-cert-file "$pki/control.crt" --tls-private-key-file "$pki/control.key" \
		--kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
		--kubelet-certificate-authority "$pki/ca.crt" --kubelet-preferred-address-types InternalIP \
		--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
		--audit-policy-file "$LAB/audit.yaml" --audit-log-path /var/log/audit.log --audit-log-maxsize 1000 \
		--service-account-issuer https://kubernetes.default.svc \
		--service-account-key-file "$pki/ca.key" --service-account-signing-key-file "$pki/ca.key"
	local common=(--kubeconfig "$pki/admin.conf" --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
	daemon kube-controller-manager "${common[@]}" --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/ca.key"
	daemon kube-scheduler "${common[@]}"
	# This kubelet joins no cluster. It only runs the chart's OVN central pod.
	mkdir -p /var/lib/static-pods
	start_kubelet --pod-manifest-path /var/lib/static-pods --file-check-frequency 2s
}

mount --make-rprivate /
mount_kernel
mount_disk
mount --make-rshared /
echo "$host" >/proc/sys/kernel/hostname
# Nothing of the machine's own container set-up or name servers applies here.
rm -rf /etc/hosts /etc/resolv.conf
[[ -e /var/lib/first-boot ]] || rm -rf /etc/cni /opt/cni
touch /var/lib/first-boot /etc/resolv.conf
printf '127.0.0.1 localhost\n::1 localhost\n%s %s\n' "${NODE_IPS%,*}" "$host" >/etc/hosts

case $host in
node*) start_node ;;
control) start_control ;;
outside) finish_checksums ;;
esac
touch /run/lab/booted
# Waiting also reaps the processes that are orphaned to this one.
while :; do
	sleep infinity &
	wait $! || true
done
