#!/bin/bash
# Runs the central daemon named by $1. MEMBERS lists the nodes as NAME=ADDRESS:
# one keeps plain database files, and several form a Raft cluster.
set -euo pipefail
read -ra members <<<"$MEMBERS"
logging=(-vconsole:info -vsyslog:off)

# Each client takes a descriptor, and runtimes may start a container with 1,024. A hard limit can be a billion.
hard_limit=$(ulimit -Hn)
ulimit -Sn $((hard_limit < 1048576 ? hard_limit : 1048576))

# The daemons read these files again when they change.
certificates=/etc/weft/ovn tls=()
[[ $SCHEME == tcp ]] || tls=(-p "$certificates/tls.key" -c "$certificates/tls.crt" -C "$certificates/ca.crt")

peers=()
for member in "${members[@]}"; do
	if [[ ${member%=*} == "$NODE_NAME" ]]; then self=${member#*=}; else peers+=("${member#*=}"); fi
done

remotes() {
	local member list=
	for member in "${members[@]}"; do list+=",$SCHEME:${member#*=}:$1"; done
	echo "${list#,}"
}

tell_northd() { ovn-appctl --timeout=5 -t /run/ovn/ovn-northd.ctl "$1" &>/dev/null; }

# Whether a peer holds the database already, as it does when this node has lost its disk.
# Silence is no answer: a second cluster would split the members, so this waits for a majority.
cluster_exists() {
	local peer answer answered query='["_Server", {"op": "select", "table": "Database", "where": [["name", "==", "'$name'"]], "columns": ["cid"]}]'
	while :; do
		answered=1
		for peer in "${peers[@]}"; do
			answer=$(ovsdb-client "${tls[@]}" --timeout=5 query "$SCHEME:$peer:$port" "$query" 2>/dev/null) || continue
			# One that is still joining has a cluster ID of zeros.
			[[ $answer != *'"uuid"'* || $answer == *00000000-0000-* ]] || return 0
			answered=$((answered + 1))
		done
		((2 * answered <= ${#members[@]})) || return 1
		echo "waiting for most of ovn.central.nodes to say whether they hold $name" >&2
		sleep 2
	done
}

prepare_standalone() {
	[[ -e $db ]] || ovsdb-tool create "$db" "$schema"
	if ovsdb-tool db-is-clustered "$db"; then
		echo "$db belongs to a cluster; list all of its nodes in ovn.central.nodes" >&2
		exit 1
	fi
	[[ $(ovsdb-tool needs-conversion "$db" "$schema") == no ]] || ovsdb-tool convert "$db" "$schema"
}

# Raft listens two ports above the database, as is OVN's custom.
prepare_clustered() {
	local raft=$((port + 2)) seed=$schema peer others=()
	if [[ -e $db ]]; then
		if ovsdb-tool db-is-clustered "$db"; then
			[[ $(ovsdb-tool db-local-address "$db") != "$SCHEME":* ]] || return 0
			echo "$db is of a Raft cluster whose links are not $SCHEME; restore ovn.tls.enabled, or see docs/security.md" >&2
			exit 1
		fi
		seed=$db
	fi
	rm -f "$db.new"
	if [[ ${members[0]%=*} == "$NODE_NAME" ]] && ! cluster_exists; then
		ovsdb-tool --election-timer=5000 create-cluster "$db.new" "$seed" "$SCHEME:$self:$raft"
	elif [[ $seed == "$db" ]]; then
		echo "$db is a single node's database; list $NODE_NAME first in ovn.central.nodes, or remove the file" >&2
		exit 1
	else
		for peer in "${peers[@]}"; do others+=("$SCHEME:$peer:$raft"); done
		ovsdb-tool join-cluster "$db.new" "$name" "$SCHEME:$self:$raft" "${others[@]}"
	fi
	mv "$db.new" "$db"
	# If the whole cluster was lost, a running ovn-northd would take the new one for a member that lags.
	tell_northd "$short-cluster-state-reset" || true
}

# Whether the running database $1 ("nb" or "sb"), called $2 and on port $3, has this release's schema or a later one.
has_schema() {
	local have
	have=$(ovsdb-client "${tls[@]}" --timeout=10 get-schema-version "$(remotes "$3")" "$2" 2>/dev/null) || return 2
	printf '%s\n' "$(ovsdb-tool schema-version "/usr/share/ovn/ovn-$1.ovsschema")" "$have" | sort -CV
}

# A clustered database is converted while it runs, and only ever to a newer schema. An election can interrupt that.
upgrade_clustered() {
	until has_schema "$short" "$name" "$port"; do
		(($? != 1)) || ovsdb-client "${tls[@]}" --timeout=300 convert "$(remotes "$port")" "$schema" || true
		sleep 2
	done
}

# ovn-northd stays paused until it has something sound to translate. From an empty northbound database it would
# have every node drop its flows, and an older schema lacks columns that it writes.
resume_northd() {
	until has_schema nb OVN_Northbound "$NB_PORT" && has_schema sb OVN_Southbound "$SB_PORT" &&
		[[ $(ovn-nbctl "${tls[@]}" --timeout=30 --db="$(remotes "$NB_PORT")" init -- ls-list 2>/dev/null) ]] &&
		tell_northd resume; do
		sleep 1
	done
}

serve() {
	local short=$1 name=$2 port=$3 options=()
	local db=/var/lib/ovn/ovn${short}_db.db schema=/usr/share/ovn/ovn-$short.ovsschema run=/run/ovn/ovn${short}_db
	if [[ $short == nb ]]; then
		[[ -e $db ]] || tell_northd pause || true
		resume_northd &
	fi
	if ((${#peers[@]})); then
		prepare_clustered
		upgrade_clustered &
		# From Open vSwitch 3.2 a conversion is logged without the rows, on which an older member aborts.
		options=(--disable-file-no-data-conversion)
		ovsdb-server "${options[@]}" --version &>/dev/null || options=()
	else
		prepare_standalone
	fi
	# The listener is described in a database of this server's own, because the
	# command line cannot lengthen the 5 s probe that drops a busy ovn-controller.
	local config=/tmp/local.db
	rm -f "$config"
	ovsdb-tool create "$config" /usr/share/openvswitch/local-config.ovsschema
	ovsdb-tool transact "$config" '["Local_Config",
		{"op": "insert", "table": "Connection", "uuid-name": "c", "row": {"target": "p'"$SCHEME:$port:$self"'", "inactivity_probe": 120000}},
		{"op": "insert", "table": "Config", "row": {"connections": ["named-uuid", "c"]}}]' >/dev/null
	exec ovsdb-server "$db" "$config" --remote=db:Local_Config,Config,connections \
		--remote="punix:$run.sock" --unixctl="$run.ctl" "${options[@]}" "${tls[@]}" "${logging[@]}"
}

case $1 in
northbound) serve nb OVN_Northbound "$NB_PORT" ;;
southbound) serve sb OVN_Southbound "$SB_PORT" ;;
northd)
	resume_northd &
	# --dry-run starts it paused.
	exec ovn-northd --dry-run --ovnnb-db="$(remotes "$NB_PORT")" --ovnsb-db="$(remotes "$SB_PORT")" \
		--unixctl=/run/ovn/ovn-northd.ctl "${tls[@]}" "${logging[@]}"
	;;
esac
