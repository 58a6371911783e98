// SPDX-License-Identifier: Apache-2.0
// The ways into a capped pod's queues. See queue.h.
#pragma once

#include "packet.h"
#include "queue.h"

#define LONGEST_NEIGHBOUR_FRAME 128

// What queues has, by slot, so that a port without a cap costs no hashing.
MAP(port_queues, ARRAY, __u32, struct queues, MAX_PORTS, 0);

// Returns the device in which packets for the port must wait, or 0.
INLINE __u32 queue_into(const struct port *port)
{
	const struct queues *q = element(&port_queues, port->slot);

	return q ? q->received : 0;
}

STAGE __u32 class_of(struct __sk_buff *skb)
{
	__u8 next, type;

	if (skb->len > LONGEST_NEIGHBOUR_FRAME)
		return CLASS_DATA;
	if (skb->protocol == bpf_htons(ETH_P_ARP))
		return CLASS_NEIGHBOURS;
	if (skb->protocol != bpf_htons(ETH_P_IPV6) || bpf_skb_load_bytes(skb, ETH_HLEN + offsetof(struct ipv6hdr, nexthdr), &next, 1) ||
	    next != IPPROTO_ICMPV6 || bpf_skb_load_bytes(skb, ETH_HLEN + sizeof(struct ipv6hdr), &type, 1))
		return CLASS_DATA;
	return type == ND_SOLICITATION || type == ND_ADVERTISEMENT ? CLASS_NEIGHBOURS : CLASS_DATA;
}

// Returns the device in which a packet from the port has yet to wait, or 0.
INLINE __u32 queue_out_of(struct __sk_buff *skb, const struct port *port)
{
	const struct queues *q = element(&port_queues, port->slot);

	if (!q || !q->veth)
		return 0;
	if (skb->mark != WAITED)
		return q->sent;
	skb->mark = 0;
	return 0;
}
