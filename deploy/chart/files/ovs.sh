#!/bin/bash
# Runs the node daemon named by $1. The agent sets up bridges, tunnels and the southbound address.
set -euo pipefail
db=/var/lib/openvswitch/conf.db
schema=/usr/share/openvswitch/vswitch.ovsschema
socket=/run/openvswitch/db.sock
common=(--pidfile -vconsole:info -vsyslog:off)

case $1 in
ovsdb-server)
	[[ -e $db ]] || ovsdb-tool create "$db" "$schema"
	[[ $(ovsdb-tool needs-conversion "$db" "$schema") == no ]] || ovsdb-tool convert "$db" "$schema"
	exec ovsdb-server "$db" --remote="punix:$socket" "${common[@]}"
	;;
ovs-vswitchd)
	if [[ $DATAPATH != userspace ]]; then
		modprobe -a openvswitch vport-geneve || echo "The kernel datapath's modules did not load; they are built in or absent."
	fi
	ovs-vsctl --retry --no-wait init
	exec ovs-vswitchd "unix:$socket" "${common[@]}"
	;;
ovn-controller)
	ovs-vsctl --retry --no-wait init
	# Started any earlier, ovn-controller would make br-int itself, perhaps on the wrong datapath.
	# The second key is the agent's alone, so a switch that Kube-OVN runs is not renamed.
	ovs-vsctl --retry --no-wait wait-until Open_vSwitch . 'external_ids:ovn-remote!=""' 'external_ids:ovn-bridge-datapath-type!=""'
	ovs-vsctl --no-wait set Open_vSwitch . "external_ids:system-id=\"$NODE_NAME\"" "external_ids:hostname=\"$NODE_NAME\""
	certificates=/etc/weft/ovn
	[[ ! -d $certificates ]] || common+=(-p "$certificates/tls.key" -c "$certificates/tls.crt" -C "$certificates/ca.crt")
	exec ovn-controller "unix:$socket" "${common[@]}"
	;;
esac
