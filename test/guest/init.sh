#!/bin/sh
# The guest's first process. It runs /run/work/tests.sh and powers off.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir "$TMPDIR"
ip link set lo up

# The kernel loads modules on demand, as on a real node.
printf '#!/bin/sh\nexec %s -d /run/work/kernel "$@"\n' "$(command -v modprobe)" >/run/modprobe
chmod 755 /run/modprobe
echo /run/modprobe >/proc/sys/kernel/modprobe
/run/modprobe tun

# Open vSwitch writes to /tmp whatever TMPDIR says, and the checkout may be there.
mkdir /run/upper /run/overlay
mount -t overlay -o lowerdir=/tmp,upperdir=/run/upper,workdir=/run/overlay overlay /tmp

# Open vSwitch 3.1 loses every upcall if it starts in the first seconds after boot.
while [ "$(cut -d . -f 1 /proc/uptime)" -lt 10 ]; do sleep 1; done

{
	uname -sr
	sh -e /run/work/tests.sh && touch /run/work/passed
} >/run/work/log 2>&1
sync
echo o >/proc/sysrq-trigger
sleep 60
