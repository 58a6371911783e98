#!/bin/sh
# Runs inside the nodes' root file system, once its packages and root/ are in place.
set -eu

# The rest of containerd's configuration stays as Debian has it, the CNI folders above all.
sed -i '/^ *\[plugins."io.containerd.grpc.v1.cri"\]/a\    sandbox_image = "weft.test/pause:latest"' /etc/containerd/config.toml
grep -q sandbox_image /etc/containerd/config.toml
cat >>/etc/containerd/config.toml <<END
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options.SystemdCgroup = true
    # runc starts from a new copy of itself each time, which the emulator takes seconds to translate.
    options.BinaryName = "crun"
END

# A hundred profiles for desktop programs would add a minute to each boot.
find /etc/apparmor.d -maxdepth 1 -type f ! -name unprivileged_userns -delete

# The kernel's command line names the node, and there is no name server.
rm -f /etc/hostname /etc/resolv.conf
touch /etc/resolv.conf
echo '127.0.0.1 localhost node1 node2' >/etc/hosts
mkdir -p /etc/kubernetes/manifests /opt/release /usr/lib/modules
systemctl --quiet enable systemd-networkd kubelet
systemctl --quiet mask ldconfig.service getty@tty1.service serial-getty@ttyS0.service apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
