#!/bin/bash
# Runs the node daemon named by $1. The agent sets up bridges, tunnels and the southbound address.
set -euo pipefail
db=/var/lib/openvswitch/conf.db
schema=/usr/share/openvswitch/vswitch.ovsschema
socket=/run/openvswitch/db.sock
common=(--pidfile -vconsole:info -vsyslog:off)

# Each client takes a descriptor, and runtimes may start a container with 1,024. A hard limit can be a billion.
hard_limit=$(ulimit -Hn)
ulimit -Sn $((hard_limit < 1048576 ? hard_limit : 1048576))

# Passes ovn-controller's log on. It refuses a Raft member that is behind what it has seen, and so all of a cluster that
# was made anew. A majority holds every committed entry, so when most members are behind, the cluster is another one.
follow_new_cluster() {
	local line member behind members stale='\|([^|]+): clustered database server has stale data'
	local -A refused=()
	set +e
	while IFS= read -r line; do
		printf '%s\n' "$line"
		[[ $line =~ $stale ]] || continue
		refused[${BASH_REMATCH[1]}]=$SECONDS
		behind=0
		for member in "${!refused[@]}"; do
			((SECONDS - ${refused[$member]} > 120)) || behind=$((behind + 1))
		done
		IFS=, read -ra members < <(ovs-vsctl --timeout=5 get Open_vSwitch . external_ids:ovn-remote)
		if ((2 * behind > ${#members[@]})); then
			ovn-appctl --timeout=5 -t ovn-controller sb-cluster-state-reset && refused=()
		fi
	done
}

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
	# With this, it leaves the flows as they are while the southbound database is empty, or is another release's.
	ovs-vsctl --no-wait set Open_vSwitch . "external_ids:ovn-match-northd-version=$MATCH_NORTHD_VERSION"
	certificates=/etc/weft/ovn
	[[ ! -d $certificates ]] || common+=(-p "$certificates/tls.key" -c "$certificates/tls.crt" -C "$certificates/ca.crt")
	exec ovn-controller "unix:$socket" "${common[@]}" 2> >(follow_new_cluster >&2)
	;;
esac
