// SPDX-License-Identifier: Apache-2.0
// Parsing. Whatever is unusual is left to Open vSwitch.
#pragma once

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include "state.h"

#define ND_SOLICITATION 135
#define ND_ADVERTISEMENT 136
#define IP_DONT_FRAGMENT 0x4000
#define ECN_MASK 3
#define ECN_ECT0 2
#define ECN_CE 3

#define TCP_FIN 0x001
#define TCP_SYN 0x002
#define TCP_RST 0x004
#define TCP_PSH 0x008
#define TCP_ACK 0x010
#define TCP_FLAGS 0xfff
#define TCP_CHECKSUM_OFFSET 16

#define GENEVE_PORT 6081
#define GENEVE_CRITICAL 0x40
#define OVN_OPTION 0x01028001 // class 0x0102, type 0x80, one word long
#define OVN_PORT_MASK 0xffff
#define OVN_MULTICAST 0x8000

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__be16 length_and_flags, window;
};

struct ipv6_header {
	__be32 class_and_label;
	__be16 payload;
	__u8 next, hop_limit;
	struct address source, destination;
};

// Everything between the outer IP header and the inner Ethernet header.
struct geneve_headers {
	struct udphdr udp;
	__u8 option_words, flags;
	__be16 protocol;
	__be32 vni; // in the upper 24 bits
	__be32 option, logical_ports;
};

#define IP_HEADER(ipv6) ((ipv6) ? sizeof(struct ipv6_header) : sizeof(struct iphdr))
#define TUNNEL_OVERHEAD(ipv6) (ETH_HLEN + IP_HEADER(ipv6) + sizeof(struct geneve_headers))
#define LONGEST_HEADERS (TUNNEL_OVERHEAD(true) + ETH_HLEN + IP_HEADER(true) + sizeof(struct tcp_header))

enum packet_kind {
	PACKET_OTHER,
	PACKET_BOUNDARY, // opens or closes a connection
	PACKET_ORDINARY,
};

// What the flow cache knows of one packet. Each stage in hooks.c keeps its own on the stack: it sets
// key.origin, balanced and wrapping, parse fills in the rest, and flow_cache or learn reads it.
struct packet {
	struct flow_key key;
	struct frame frame;
	// The marker survives routing, translation and segmentation, and tells
	// this packet from its neighbours.
	__u64 marker;
	__u32 flow_label;
	__u32 length; // from the IP header on
	__u16 headers; // IP and transport
	__u8 ecn;
	__u8 push;
	__u8 balanced; // the Service stage has translated it, or will at its port
	__u8 wrapping; // the length of a tunnel's headers before it
};

INLINE __u32 variant_of(const struct packet *p)
{
	return (p->ecn << 1 | p->push) & (VARIANTS - 1);
}

INLINE __u32 ip_header_length(const struct packet *p)
{
	return IP_HEADER(p->key.tuple.ipv6);
}

// The length from the IP header on of the longest packet that this one becomes on a wire.
INLINE __u32 wire_length(const struct __sk_buff *skb, const struct packet *p)
{
	return skb->gso_size ? p->headers + skb->gso_size : p->length;
}

INLINE bool plain_ipv4(const struct iphdr *ip)
{
	return ip->version == 4 && ip->ihl == 5 && !(ip->frag_off & ~bpf_htons(IP_DONT_FRAGMENT));
}

INLINE void map_ipv4(struct address *address, __be32 ipv4)
{
	address->word[2] = bpf_htonl(0xffff);
	address->word[3] = ipv4;
}

INLINE const void *linear_bytes(const struct __sk_buff *skb, __u32 offset, const __u32 size)
{
	const void *start = (void *)(long)READ_ONCE(skb->data) + offset;

	return start + size <= (void *)(long)READ_ONCE(skb->data_end) ? start : NULL;
}

// Reading in place is far cheaper than a copy. The result holds until the next call.
INLINE const void *header_at(struct __sk_buff *skb, __u32 offset, const __u32 size)
{
	const void *start = (void *)(long)READ_ONCE(skb->data) + offset;

	if (__builtin_expect(start + size <= (void *)(long)READ_ONCE(skb->data_end), true)) {
		__builtin_assume(start != NULL);
		return start;
	}
	__u32 length = skb->len;
	return bpf_skb_pull_data(skb, length < LONGEST_HEADERS ? length : LONGEST_HEADERS) ? NULL : linear_bytes(skb, offset, size);
}

INLINE bool parse_ipv4(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	const struct iphdr *ip = header_at(skb, offset, sizeof(*ip));

	if (!ip || !plain_ipv4(ip))
		return false;
	map_ipv4(&p->key.tuple.source, ip->saddr);
	map_ipv4(&p->key.tuple.destination, ip->daddr);
	p->key.tuple.protocol = ip->protocol;
	p->frame.ttl = ip->ttl;
	p->frame.dscp = ip->tos >> 2;
	p->ecn = ip->tos & ECN_MASK;
	p->length = bpf_ntohs(ip->tot_len);
	p->marker = ip->id;
	return true;
}

INLINE bool parse_ipv6(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	const struct ipv6_header *ip = header_at(skb, offset, sizeof(*ip));

	if (!ip)
		return false;
	__u32 first = bpf_ntohl(ip->class_and_label);
	p->key.tuple.source = ip->source;
	p->key.tuple.destination = ip->destination;
	p->key.tuple.ipv6 = true;
	p->key.tuple.protocol = ip->next;
	p->frame.ttl = ip->hop_limit;
	p->frame.dscp = first >> 22 & 0x3f;
	p->ecn = first >> 20 & ECN_MASK;
	p->flow_label = first & 0xfffff;
	p->length = sizeof(*ip) + bpf_ntohs(ip->payload);
	return first >> 28 == 6;
}

INLINE enum packet_kind parse_tcp(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	const struct tcp_header *tcp = header_at(skb, offset, sizeof(*tcp));

	if (!tcp)
		return PACKET_OTHER;
	__u32 flags = bpf_ntohs(tcp->length_and_flags) & TCP_FLAGS;
	__u32 length = (bpf_ntohs(tcp->length_and_flags) >> 12) * 4;

	p->key.tuple.source_port = tcp->source;
	p->key.tuple.destination_port = tcp->destination;
	p->headers = ip_header_length(p) + length;
	if (length < 20 || p->headers > p->length)
		return PACKET_OTHER;
	if (flags & (TCP_SYN | TCP_FIN | TCP_RST))
		return PACKET_BOUNDARY;
	// The last segment of a large packet ends where the whole does, and keeps its PSH flag.
	__u32 end = bpf_ntohl(tcp->sequence) + p->length - p->headers;
	p->marker = (__u64)end << 32 | tcp->acknowledged;
	p->push = !!(flags & TCP_PSH);
	return (flags & ~TCP_PSH) == TCP_ACK ? PACKET_ORDINARY : PACKET_OTHER;
}

INLINE enum packet_kind parse_udp(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	struct {
		struct udphdr udp;
		__u64 payload;
	} start = {};

	// A shorter datagram leaves the payload zero.
	if (bpf_skb_load_bytes(skb, offset, &start, sizeof(start)) &&
	    bpf_skb_load_bytes(skb, offset, &start.udp, sizeof(start.udp)))
		return PACKET_OTHER;
	p->key.tuple.source_port = start.udp.source;
	p->key.tuple.destination_port = start.udp.dest;
	p->headers = ip_header_length(p) + sizeof(start.udp);
	// Different flows carry equal datagrams too often for the marker to leave out the tuple.
	p->marker = HASH_OF(mix(mix(p->marker, p->length), start.payload), &p->key.tuple);
	return bpf_ntohs(start.udp.len) + ip_header_length(p) == p->length ? PACKET_ORDINARY : PACKET_OTHER;
}

INLINE bool parse_ip(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	const struct ethhdr *eth = skb->vlan_present ? NULL : header_at(skb, offset, sizeof(*eth));

	if (!eth || eth->h_dest[0] & 1)
		return false;
	__builtin_memcpy(&p->frame, (const word *)eth, 2 * ETH_ALEN);
	offset += ETH_HLEN;

	__be16 type = ((const __be16 *)eth)[ETH_ALEN]; // The packed field would be read a byte at a time.
	bool is_ip = type == bpf_htons(ETH_P_IP) ? parse_ipv4(skb, offset, p) :
						   type == bpf_htons(ETH_P_IPV6) && parse_ipv6(skb, offset, p);
	return is_ip && offset + p->length == skb->len;
}

// Parses the Ethernet frame at offset into p, which the caller has zeroed.
INLINE enum packet_kind parse(struct __sk_buff *skb, __u32 offset, struct packet *p)
{
	if (!parse_ip(skb, offset, p))
		return PACKET_OTHER;
	offset += ETH_HLEN + ip_header_length(p);

	if (p->key.tuple.protocol == IPPROTO_TCP)
		return parse_tcp(skb, offset, p);
	if (p->key.tuple.protocol == IPPROTO_UDP)
		return parse_udp(skb, offset, p);
	return PACKET_OTHER;
}

enum tunnel_kind {
	TUNNEL_NONE,
	TUNNEL_OTHER, // Geneve, but not a unicast packet of OVN's
	TUNNEL_UNICAST,
};

// The argument is an IP header with room for a UDP header behind it, or NULL.
INLINE bool is_geneve(const void *ip, const bool ipv6)
{
	if (!ip)
		return false;
	const struct udphdr *udp = ip + IP_HEADER(ipv6);
	if (udp->dest != bpf_htons(GENEVE_PORT))
		return false;
	return ipv6 ? ((const struct ipv6_header *)ip)->next == IPPROTO_UDP :
		      ((const struct iphdr *)ip)->protocol == IPPROTO_UDP && plain_ipv4(ip);
}

// These two return the packet's length from the IP header on, or 0 if this node is not its end.
INLINE __u32 parse_outer_ipv4(const struct iphdr *ip, const struct settings *s, const bool inbound, struct tunnel *t)
{
	t->tos = ip->tos;
	t->ttl = ip->ttl;
	t->chassis = (struct address){};
	map_ipv4(&t->chassis, inbound ? ip->saddr : ip->daddr);
	return (inbound ? ip->daddr : ip->saddr) == s->tunnel_address.word[3] ? bpf_ntohs(ip->tot_len) : 0;
}

INLINE __u32 parse_outer_ipv6(const struct ipv6_header *ip, const struct settings *s, const bool inbound, struct tunnel *t)
{
	t->tos = bpf_ntohl(ip->class_and_label) >> 20;
	t->ttl = ip->hop_limit;
	t->chassis = inbound ? ip->source : ip->destination;
	return EQUAL(inbound ? &ip->destination : &ip->source, &s->tunnel_address) ? sizeof(*ip) + bpf_ntohs(ip->payload) : 0;
}

INLINE enum tunnel_kind parse_tunnel_over(struct __sk_buff *skb, const struct settings *s, const bool ipv6, const bool inbound,
					  struct tunnel *t)
{
	if (skb->protocol != (ipv6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP)) || skb->vlan_present)
		return TUNNEL_NONE;
	// The node's other traffic passes here too, and should not have its payload pulled.
	const void *ip = header_at(skb, ETH_HLEN, IP_HEADER(ipv6) + sizeof(struct udphdr));
	if (!is_geneve(ip, ipv6))
		return TUNNEL_NONE;
	ip = header_at(skb, ETH_HLEN, IP_HEADER(ipv6) + sizeof(struct geneve_headers));
	if (!ip)
		return TUNNEL_NONE;
	__u32 length = ipv6 ? parse_outer_ipv6(ip, s, inbound, t) : parse_outer_ipv4(ip, s, inbound, t);
	if (!length)
		return TUNNEL_NONE;
	const struct geneve_headers *h = ip + IP_HEADER(ipv6);
	t->source_port = h->udp.source;
	t->vni = bpf_ntohl(h->vni) >> 8;
	t->logical_ports = bpf_ntohl(h->logical_ports);

	bool ovn = h->option_words == 2 && !(h->flags & ~GENEVE_CRITICAL) && h->protocol == bpf_htons(ETH_P_TEB) &&
		   h->option == bpf_htonl(OVN_OPTION) && ETH_HLEN + length == skb->len;
	return ovn && t->vni && !(t->logical_ports & OVN_MULTICAST) ? TUNNEL_UNICAST : TUNNEL_OTHER;
}

// Fills in all of t but its MACs, for a packet of one of this node's tunnels. Returns the inner frame's offset in overhead.
INLINE enum tunnel_kind parse_tunnel(struct __sk_buff *skb, const struct settings *s, const bool inbound, struct tunnel *t,
				     __u32 *overhead)
{
	if (s->ipv6_underlay) {
		*overhead = TUNNEL_OVERHEAD(true);
		return parse_tunnel_over(skb, s, true, inbound, t);
	}
	*overhead = TUNNEL_OVERHEAD(false);
	return parse_tunnel_over(skb, s, false, inbound, t);
}

INLINE bool owns(const struct port *port, const struct address *address)
{
	UNROLLED
	for (int i = 0; i < PORT_ADDRESSES; i++)
		if (EQUAL(address, &port->addresses[i]))
			return true;
	return false;
}

INLINE bool same_mac(const __u8 *a, const __u8 *b)
{
	const __u16 __attribute__((may_alias)) *x = (const void *)a, *y = (const void *)b;

	return x[0] == y[0] && x[1] == y[1] && x[2] == y[2];
}

// A packet that fails this is not dropped here. It is kept from the cache, and OVN judges it.
INLINE bool genuine_source(const struct port *port, const struct packet *p)
{
	return port->forwards || (same_mac(port->mac, p->frame.source) && owns(port, &p->key.tuple.source));
}
