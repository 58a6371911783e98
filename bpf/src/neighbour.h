// SPDX-License-Identifier: Apache-2.0
// On the userspace datapath Open vSwitch sends every tunnel packet to one made-up
// neighbour, and asks for its MAC when no agent has supplied it. Any unicast MAC will do.
#pragma once

#include "replay.h"

#define MADE_UP_MAC { 0x02, 'w', 'e', 'f', 't', 0x01 }

#define ARP_REQUEST 1
#define ARP_REPLY 2

#define ND_SOLICITED_OVERRIDE 0x60000000
#define ND_TARGET_MAC 2

INLINE int answer_arp(struct __sk_buff *skb)
{
	struct party {
		__u8 mac[ETH_ALEN], ip[4];
	};
	struct {
		struct ethhdr eth;
		__u8 formats[6];
		__be16 operation;
		struct party sender, target;
	} __attribute__((packed)) arp;
	struct party answer = { .mac = MADE_UP_MAC };

	if (bpf_skb_load_bytes(skb, 0, &arp, sizeof(arp)) || arp.operation != bpf_htons(ARP_REQUEST))
		return drop(skb, DROP_MALFORMED);
	__builtin_memcpy(answer.ip, arp.target.ip, sizeof(answer.ip));
	__builtin_memcpy(arp.eth.h_dest, arp.sender.mac, ETH_ALEN);
	__builtin_memcpy(arp.eth.h_source, answer.mac, ETH_ALEN);
	arp.operation = bpf_htons(ARP_REPLY);
	arp.target = arp.sender;
	arp.sender = answer;
	return bpf_skb_store_bytes(skb, 0, &arp, sizeof(arp), 0) ? drop(skb, DROP_REWRITE_FAILED) : bpf_redirect(skb->ifindex, 0);
}

// A solicitation with the sender's MAC, or an advertisement with the target's.
struct discovery {
	__u8 type, code;
	__sum16 check;
	__be32 flags;
	struct address target;
	__u8 option, option_words, mac[ETH_ALEN];
};

INLINE bool is_solicitation(struct __sk_buff *skb)
{
	const struct ipv6_header *ip = skb->protocol == bpf_htons(ETH_P_IPV6) ? header_at(skb, ETH_HLEN, sizeof(*ip) + 1) : NULL;

	return ip && ip->next == IPPROTO_ICMPV6 && *(const __u8 *)(ip + 1) == ND_SOLICITATION;
}

INLINE int answer_solicitation(struct __sk_buff *skb)
{
	struct {
		__u16 alignment;
		struct ethhdr eth;
		struct ipv6_header ip;
		struct discovery nd;
	} all;
	const __u32 length = sizeof(all) - sizeof(all.alignment);

	if (skb->len != length || bpf_skb_load_bytes(skb, 0, &all.eth, length))
		return drop(skb, DROP_MALFORMED);
	all.ip.destination = all.ip.source;
	all.ip.source = all.nd.target;
	all.nd = (struct discovery){
		.type = ND_ADVERTISEMENT,
		.flags = bpf_htonl(ND_SOLICITED_OVERRIDE),
		.target = all.ip.source,
		.option = ND_TARGET_MAC,
		.option_words = 1,
		.mac = MADE_UP_MAC,
	};
	all.nd.check = fold(bpf_csum_diff(NULL, 0, all.ip.source.word, 2 * sizeof(struct address) + sizeof(all.nd),
					  bpf_htonl(IPPROTO_ICMPV6 + sizeof(all.nd))));
	__builtin_memcpy(all.eth.h_dest, all.eth.h_source, ETH_ALEN);
	__builtin_memcpy(all.eth.h_source, all.nd.mac, ETH_ALEN);
	return bpf_skb_store_bytes(skb, 0, &all.eth, length, 0) ? drop(skb, DROP_REWRITE_FAILED) : bpf_redirect(skb->ifindex, 0);
}
