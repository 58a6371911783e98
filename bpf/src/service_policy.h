// SPDX-License-Identifier: Apache-2.0
// NetworkPolicy for the connections that the node relays. OVN sees the node in the place of their
// client, or does not see them at all. The agent has worked the policies out into sets of addresses.
#pragma once

#include "service_packet.h"

// As in internal/network/relay.go.
#define ADMITTED_TTL 255
// Below that, and below the marks of inbound.h.
#define HIGHEST_PLAIN_TTL 248

// A pod whose relayed connections are restricted: as a backend on one port, or as a client, with no port.
struct subject_key {
	__u64 vpc;
	struct address address;
	__be16 port;
	__u8 protocol;
	__u8 unused[5];
};

struct subject {
	__u64 allowed; // the set of its only peers; 0 if no NetworkPolicy isolates it
	__u64 closed; // the set of those that an administrator's rule drops; 0 for none
	__u8 allows_node; // the node's own processes
	__u8 unused[7];
};

// A member of a set. A backend has a port, and a client none.
struct peer_key {
	__u32 bits;
	__be16 port;
	__u8 protocol;
	__u8 ipv6;
	__u64 set;
	__u64 vpc; // NO_VPC for an address wherever it is
	struct address address;
};

MAP(policy_subjects, HASH, struct subject_key, struct subject, 1, BPF_F_NO_PREALLOC);
MAP(policy_peers, LPM_TRIE, struct peer_key, __u8, 1, BPF_F_NO_PREALLOC);
// The interface by which the default VPC's pods reach the node.
MAP(join_device, ARRAY, __u32, __u32, 1, 0);

// Looks for the packet's client in a set, or with of_backend for svc->member.backend.
STAGE bool set_has(struct service_context *svc, __u64 set, __u64 vpc, bool of_backend)
{
	struct peer_key key = {
		.bits = 8 * (sizeof(key) - sizeof(key.bits)),
		.ipv6 = svc->key.tuple.ipv6,
		.set = set,
		.vpc = vpc,
		.address = svc->key.tuple.source,
	};

	if (of_backend) {
		key.port = svc->member.backend.port;
		key.protocol = svc->key.tuple.protocol;
		key.address = svc->member.backend.address;
	}
	if (bpf_map_lookup_elem(&policy_peers, &key))
		return true;
	key.vpc = NO_VPC;
	return bpf_map_lookup_elem(&policy_peers, &key);
}

// Finds the packet's client, or with of_backend svc->member.backend.
STAGE struct subject *subject_of(struct service_context *svc, __u64 vpc, bool of_backend)
{
	struct subject_key key = { .vpc = vpc, .address = svc->key.tuple.source };

	if (of_backend) {
		key.address = svc->member.backend.address;
		key.port = svc->member.backend.port;
		key.protocol = svc->key.tuple.protocol;
	}
	return bpf_map_lookup_elem(&policy_subjects, &key);
}

// Returns the VPC that a path leads to.
INLINE __u64 vpc_at(__u64 path)
{
	struct service_settings *s = element(&service_settings, 0);

	return path <= PATH_NODE && s ? s->default_vpc : path;
}

// Reports whether a pod of the default VPC has sent the packet to the node.
INLINE bool came_by_join(const struct __sk_buff *skb)
{
	__u32 *join = element(&join_device, 0);

	return join && *join && skb->ingress_ifindex == *join;
}

STAGE enum drop_reason judge_egress(struct service_context *svc)
{
	struct subject *client = subject_of(svc, svc->vpc, false);

	if (!client)
		return NOT_DROPPED;
	if (client->closed && set_has(svc, client->closed, vpc_at(svc->member.backend.path), true))
		return DROP_ACCESS_RULE;
	return !client->allowed || set_has(svc, client->allowed, vpc_at(svc->member.backend.path), true) ? NOT_DROPPED : DROP_EGRESS_POLICY;
}

STAGE enum drop_reason judge_ingress(struct __sk_buff *skb, struct service_context *svc)
{
	struct subject *backend = subject_of(svc, vpc_at(svc->member.backend.path), true);
	__u64 vpc = OUTSIDE_VPC;

	if (!backend)
		return NOT_DROPPED;
	if (svc->client == CLIENT_POD)
		vpc = svc->vpc;
	else if (came_by_join(skb))
		vpc = vpc_at(PATH_NODE);
	else if (kind_of_address(&svc->key.tuple.source))
		vpc = NODE_VPC;
	if (backend->closed && set_has(svc, backend->closed, vpc, false))
		return DROP_ACCESS_RULE;
	if (!backend->allowed)
		return NOT_DROPPED;
	svc->admitted = (backend->allows_node && is_from_own_process(skb, svc)) || set_has(svc, backend->allowed, vpc, false);
	return svc->admitted ? NOT_DROPPED : DROP_INGRESS_POLICY;
}

// Judges a request for svc->member.backend, and sets svc->admitted if a NetworkPolicy allows it.
STAGE enum drop_reason judge_relay(struct __sk_buff *skb, struct service_context *svc)
{
	__u64 path = svc->member.backend.path;

	// OVN sees these as they are.
	if (svc->client == CLIENT_POD ? path == PATH_DIRECT : path <= PATH_NODE && is_from_own_process(skb, svc))
		return NOT_DROPPED;
	svc->relayed = true;
	return (svc->client == CLIENT_POD ? judge_egress(svc) : NOT_DROPPED) ?: judge_ingress(skb, svc);
}

// Tells OVN's ACLs whether a relayed packet's client is admitted, whatever TTL the client gave it.
STAGE long mark_admission(struct __sk_buff *skb, struct service_context *svc)
{
	__u8 ttl;

	if (svc->admitted)
		return write_ttl(skb, ADMITTED_TTL);
	// Without a redirect the packet keeps its source, and OVN does not take it for a node's.
	if (!svc->translation.redirect.device)
		return 0;
	return bpf_skb_load_bytes(skb, ttl_offset(svc), &ttl, sizeof(ttl)) || (ttl > HIGHEST_PLAIN_TTL && write_ttl(skb, HIGHEST_PLAIN_TTL));
}
