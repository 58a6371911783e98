// SPDX-License-Identifier: Apache-2.0
// The Services' maps. Unlike the flow cache's they hold what cannot be learned
// again, so a change of layout needs a new format in pins.go, and a migration.
#pragma once

#include "state.h"

#define STAGE static __noinline
// Ends a stage that returns nothing. Linux 6.12 refuses one that happens to leave a stack address in the return register.
#define RETURN_NOTHING() asm volatile("r0 = 0" ::: "r0", "memory")
#define SECOND 1000000000ULL

// A VPC is named by a hash of its name, which is never one of these.
#define NO_VPC 0
#define OUTSIDE_VPC 1

// A backend's path is one of these, or the VPC whose node port leads to it.
#define PATH_DIRECT 0
#define PATH_NODE 1

struct frontend_key {
	__u64 vpc;
	struct address address; // zero for a node port
	__be16 port;
	__u8 protocol;
	__u8 ipv6;
	__u32 unused;
};

struct frontend {
	// A change fills another table and then switches to it.
	__u32 table;
	__u32 backends;
	__u32 maglev_size; // 0 to choose at random
	__u32 affinity_seconds;
	__u8 restricted; // by source_ranges
	__u8 drop_if_empty;
	__u8 keep_source;
	__u8 unused[5];
} WORDS;

struct backend {
	__u64 path;
	struct address address;
	__be16 port;
	__u16 unused[3];
};

struct table_key {
	struct frontend_key frontend;
	__u32 table;
	__u32 index;
};

#define MAGLEV_CHUNK 256
struct maglev_chunk {
	__u16 backend[MAGLEV_CHUNK];
};

struct member {
	struct frontend_key frontend;
	struct backend backend;
};

struct range_key {
	__u32 bits;
	__u32 unused;
	struct frontend_key frontend;
	struct address source;
};

struct subnet_key {
	__u32 bits;
	__u32 ipv6;
	__u64 vpc;
	struct address source;
};

// A place on a packet's way. A veth belongs to one VPC, and no tenant can choose it.
struct side {
	__u32 veth; // 0 for all of the node's own interfaces
	__u32 received; // by the pod or the node, rather than sent
} WORDS;

struct affinity_key {
	struct frontend_key frontend;
	struct side side;
	struct address client;
};

struct affinity {
	struct backend backend;
	__u64 used;
};

// Where a translated packet goes.
struct exit {
	__u32 device; // 0 to go on its way
	__u32 flags; // of bpf_redirect
	__u8 macs[12];
	__u32 mtu; // 0 if the kernel sees to it
} WORDS;

struct connection_key {
	struct side side;
	struct tuple tuple;
};

enum role { ROLE_REPLY, ROLE_REQUEST, ROLE_NODE_PORT_REQUEST, ROLE_DISPLACED_REQUEST };

struct translation {
	struct tuple tuple;
	struct exit exit;
	struct side other_side; // where packets of the other direction appear
	__u64 vpc, path; // of the frontend and the backend
	__u32 pair; // the same in both directions
	__u32 role;
};

// One direction of a connection.
struct connection {
	__u64 seal; // as in struct flow
	struct translation translation;
	__u64 opened, seen;
	__u8 continued; // a packet has passed that could not have opened it
	__u8 finished;
	__u8 reset;
	__u8 unused[5];
};

struct fragment_key {
	struct connection_key datagram; // without ports
	__u64 id;
};

// A way into a network, and the source address of each family that gets an answer there.
struct snat_interface {
	struct exit exit;
	struct address source[2];
};

struct service_settings {
	struct snat_interface node;
	__u64 default_vpc;
};

enum node_address { ADDRESS_OWN = 1, ADDRESS_OTHER_NODE };

// The loader sizes the maps of size 1.
MAP(service_settings, ARRAY, __u32, struct service_settings, 1, 0);
MAP(frontends, HASH, struct frontend_key, struct frontend, 1, BPF_F_NO_PREALLOC);
MAP(backends, HASH, struct table_key, struct backend, 1, BPF_F_NO_PREALLOC);
MAP(maglev, HASH, struct table_key, struct maglev_chunk, 1, BPF_F_NO_PREALLOC);
// Whatever backend is chosen must be in here, which also catches a reader that raced with the agent.
MAP(members, HASH, struct member, __u8, 1, BPF_F_NO_PREALLOC);
MAP(source_ranges, LPM_TRIE, struct range_key, __u8, 1, BPF_F_NO_PREALLOC);
// The Subnets whose pods' packets are not translated.
MAP(unserved, LPM_TRIE, struct subnet_key, __u8, 1, BPF_F_NO_PREALLOC);
MAP(node_addresses, HASH, struct address, __u8, 1, BPF_F_NO_PREALLOC);
// The node's port into each VPC. The map is pinned under this name, so the name cannot change.
MAP(vpc_gates, HASH, __u64, struct snat_interface, MAX_PORTS, BPF_F_NO_PREALLOC);
// Not an LRU map, which would make room by dropping an idle connection. The agent removes old entries.
struct connections {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct connection_key);
	__type(value, struct connection);
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_NO_PREALLOC);
};
// A map cannot change its size. So the agent puts another in its place, for all programs at once, and
// leaves the former one here until it has moved the entries.
enum connection_table { CURRENT_TABLE, FORMER_TABLE };
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 2);
	__array(values, struct connections);
} connection_tables SEC(".maps");
MAP(affinity, LRU_HASH, struct affinity_key, struct affinity, 1, 0);
MAP(fragments, LRU_HASH, struct fragment_key, __u32, 1, 0);

enum fragment { WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT };

struct headers {
	struct tuple tuple;
	__u32 transport; // its offset
	__u32 fragment_id;
	__u32 fragment;
	__u32 tcp_flags;
};

enum client { CLIENT_POD, CLIENT_NODE, CLIENT_OUTSIDE };

// What is known of the packet in hand. It does not fit on the stack.
struct work {
	struct connection_key key;
	__u64 vpc; // whose frontends the packet may open a connection to
	__u32 client;
	__u8 is_error; // ICMP about the packet in quoted
	__u8 translated;
	__u16 unused;
	struct headers outer, quoted;
	struct translation translation;
	struct frontend frontend;
	struct member member;
	struct exit way_back;
	struct connection fresh;
	struct connection_key reply_key, other_key;
};
MAP(work, PERCPU_ARRAY, __u32, struct work, 1, 0);
