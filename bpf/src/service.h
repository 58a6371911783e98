// SPDX-License-Identifier: Apache-2.0
// The Service stage. A connection is two entries, one for each direction, each
// of which says what a packet becomes and where it goes next.
#pragma once

#include "service_answer.h"
#include "service_choice.h"

#define PORT_ATTEMPTS 16
#define FIRST_PORT 1024
// Below the ports that Linux gives to sockets, for an address that has sockets too.
#define SHARED_PORTS (32768 - FIRST_PORT)
#define ALL_PORTS (65536 - FIRST_PORT)

// Set by the loader. Without it the verifier does not even read this stage.
const volatile __u8 services_enabled;

INLINE __u64 seal_of(const struct connection_key *key, const struct translation *t)
{
	return HASH_OF(HASH_OF(1, key), t);
}

INLINE struct connection *entry_in(enum connection_table which, const struct connection_key *key)
{
	void *table = element(&connection_tables, which);

	return table ? bpf_map_lookup_elem(table, key) : NULL;
}

// An entry that moves is added before it is deleted, so in this order it is never missed. The
// agent names the former table before it replaces the current one, and waits for running programs.
INLINE struct connection *connection_of(const struct connection_key *key)
{
	return entry_in(FORMER_TABLE, key) ?: entry_in(CURRENT_TABLE, key);
}

STAGE void delete_entry(const struct connection_key *key)
{
	void *former = element(&connection_tables, FORMER_TABLE), *current = element(&connection_tables, CURRENT_TABLE);

	if (former)
		bpf_map_delete_elem(former, key);
	if (current)
		bpf_map_delete_elem(current, key);
	RETURN_NOTHING();
}

// Copies the entry of w->key into w->translation.
STAGE struct connection *find_connection(struct work *w)
{
	struct connection *c = connection_of(&w->key);

	if (!c)
		return NULL;
	SNAPSHOT(&w->translation, &c->translation);
	return c->seal == seal_of(&w->key, &w->translation) ? c : NULL;
}

// Leaves the other direction's key in w->other_key.
STAGE struct connection *other_direction(struct work *w, const struct connection *c)
{
	w->other_key.side = c->translation.other_side;
	reverse(&w->other_key.tuple, &c->translation.tuple);
	struct connection *other = connection_of(&w->other_key);

	return other && other->translation.pair == c->translation.pair ? other : NULL;
}

INLINE bool has_ended(struct work *w, const struct connection *c)
{
	struct connection *other = other_direction(w, c);

	return other && (c->reset || other->reset || (c->finished && other->finished));
}

INLINE void remove_connection(struct work *w, const struct connection_key *key, const struct connection *c)
{
	if (other_direction(w, c))
		delete_entry(&w->other_key);
	delete_entry(key);
}

STAGE int add_entry(struct work *w, const struct connection_key *key)
{
	void *table = element(&connection_tables, CURRENT_TABLE);

	if (entry_in(FORMER_TABLE, key))
		return -EEXIST;
	w->fresh.seal = seal_of(key, &w->fresh.translation);
	return table ? update_element(table, key, &w->fresh, BPF_NOEXIST) : -ENOENT;
}

INLINE void evict_if_ended(struct work *w)
{
	struct connection *holder = connection_of(&w->reply_key);

	if (holder && has_ended(w, holder))
		remove_connection(w, &w->reply_key, holder);
}

// Finds a source port whose replies are no other connection's, the client's own if it can.
STAGE int claim_port(struct work *w, __u32 ports)
{
	struct tuple *t = &w->translation.tuple;
	int result = -EEXIST;

#pragma nounroll
	for (int attempt = 0; attempt < PORT_ATTEMPTS && result == -EEXIST; attempt++) {
		if (attempt || !t->source_port)
			t->source_port = bpf_htons(FIRST_PORT + bpf_get_prandom_u32() % ports);
		reverse(&w->reply_key.tuple, t);
		// The backend may still remember a connection that has ended, so its port is the last resort.
		if (attempt >= PORT_ATTEMPTS / 2)
			evict_if_ended(w);
		result = add_entry(w, &w->reply_key);
	}
	return result;
}

// Stores w->translation and its reverse, which takes w->way_back unless the packet goes on its way.
STAGE bool add_connection(struct work *w, __u32 ports, __u64 now)
{
	struct translation *t = &w->translation, *reply = &w->fresh.translation;

	t->pair = bpf_get_prandom_u32();
	__builtin_memset(&w->fresh, 0, sizeof(w->fresh));
	w->fresh.opened = w->fresh.seen = now;
	reverse(&reply->tuple, &w->key.tuple);
	reply->other_side = w->key.side;
	reply->pair = t->pair;
	if (t->exit.device)
		reply->exit = w->way_back;
	w->reply_key.side = t->other_side;

	if (!claim_port(w, ports)) {
		*reply = *t;
		if (!add_entry(w, &w->key))
			return true;
		delete_entry(&w->reply_key);
		// Another CPU may have opened the same connection.
		if (find_connection(w))
			return true;
	}
	struct node_counters *counters = element(&node_counters, 0);
	if (counters)
		counters->connections_refused++;
	return false;
}

// The packet goes on as the client's own, and replies come back the same way.
INLINE void plan_in_place(struct work *w)
{
	w->translation = (struct translation){ .tuple = w->key.tuple, .other_side = { w->key.side.veth, !w->key.side.received } };
}

INLINE bool keeps_source(struct work *w)
{
	// OVN would take a reply to another node straight there, past this node's translation.
	if (w->client == CLIENT_OUTSIDE)
		return w->frontend.keep_source && kind_of_address(&w->key.tuple.source) != ADDRESS_OTHER_NODE;
	return w->client == CLIENT_POD && !EQUAL(&w->key.tuple.source, &w->member.backend.address);
}

INLINE bool snat_through(struct work *w, const struct snat_interface *snat)
{
	struct translation *t = &w->translation;

	t->exit = snat->exit;
	t->tuple.source = t->tuple.ipv6 ? snat->source[1] : snat->source[0];
	return t->exit.device && (t->tuple.source.word[0] || t->tuple.source.word[3]);
}

// Direct connections have no entries, so this asks whether the pod has one with the translated tuple.
STAGE bool pod_has_socket(struct __sk_buff *skb, struct work *w)
{
	struct tuple *t = &w->translation.tuple;
	struct port *port = port_of(w->key.side.veth);
	struct bpf_sock_tuple reply = {};
	struct bpf_sock *socket;

	if (!port || port->peer_in_node || t->protocol != IPPROTO_TCP)
		return false;
	if (t->ipv6) {
		__builtin_memcpy(reply.ipv6.saddr, &t->destination, sizeof(t->destination));
		__builtin_memcpy(reply.ipv6.daddr, &t->source, sizeof(t->source));
		reply.ipv6.sport = t->destination_port;
		reply.ipv6.dport = t->source_port;
		socket = bpf_skc_lookup_tcp(skb, &reply, sizeof(reply.ipv6), port->peer_namespace, 0);
	} else {
		reply.ipv4.saddr = t->destination.word[3];
		reply.ipv4.daddr = t->source.word[3];
		reply.ipv4.sport = t->destination_port;
		reply.ipv4.dport = t->source_port;
		socket = bpf_skc_lookup_tcp(skb, &reply, sizeof(reply.ipv4), port->peer_namespace, 0);
	}
	if (!socket)
		return false;
	bool connected = socket->state != BPF_TCP_LISTEN;

	bpf_sk_release(socket);
	return connected;
}

// Opens a connection to w->member.
STAGE bool connect(struct __sk_buff *skb, struct work *w, __u64 now)
{
	struct translation *t = &w->translation;
	struct backend *backend = &w->member.backend;
	__u32 ports = SHARED_PORTS;

	plan_in_place(w);
	t->tuple.destination = backend->address;
	t->tuple.destination_port = backend->port;
	t->vpc = w->vpc;
	t->path = backend->path;
	t->role = EQUAL(&w->member.frontend.address, &w->key.tuple.destination) ? ROLE_REQUEST : ROLE_NODE_PORT_REQUEST;

	if (backend->path == PATH_DIRECT && keeps_source(w)) {
		if (w->client == CLIENT_POD && pod_has_socket(skb, w))
			t->tuple.source_port = 0;
		return add_connection(w, ports, now);
	}
	if (!find_way_back(skb, w))
		return false;
	if (backend->path == PATH_DIRECT && w->client == CLIENT_POD) {
		// The pod has picked itself, and would not accept a packet from its own address.
		t->tuple.source = w->key.tuple.destination;
		t->exit = w->way_back;
		t->other_side = w->key.side;
	} else if (backend->path <= PATH_NODE) {
		struct service_settings *s = element(&service_settings, 0);

		// A backend that is itself a Service would send the packet round for ever.
		if (!s || !snat_through(w, &s->node) || EQUAL(&t->tuple.source, &w->key.tuple.source))
			return false;
		// The node's rules turn the address after the relay's into the node's own.
		if (w->client == CLIENT_NODE && w->frontend.keep_source)
			t->tuple.source.word[3] |= bpf_htonl(1);
		t->other_side = (struct side){};
		ports = ALL_PORTS;
	} else {
		struct snat_interface *snat = bpf_map_lookup_elem(&vpc_gates, &backend->path);

		if (!snat || !snat_through(w, snat))
			return false;
		t->other_side = (struct side){ t->exit.device, true };
		t->tuple.source_port = 0;
	}
	return add_connection(w, ports, now);
}

// A pod may dial a backend itself from a port that one of its Service connections
// to that backend has. The replies would be taken for that one's, so it gets another port.
STAGE bool is_displaced(struct work *w)
{
	w->reply_key.side = (struct side){ w->key.side.veth, true };
	reverse(&w->reply_key.tuple, &w->key.tuple);
	struct connection *holder = connection_of(&w->reply_key);

	return holder && !holder->translation.exit.device;
}

// Reports whether a packet that could open a connection belongs to the one that has its tuple.
STAGE bool still_holds(struct work *w, const struct connection *c)
{
	if (w->translation.role == ROLE_REPLY)
		return true;
	return backend_remains(w) && (w->key.tuple.protocol == IPPROTO_UDP || !has_ended(w, c));
}

// Replies leave by the router that the client's packets last came from.
STAGE void follow_client(struct __sk_buff *skb, struct work *w, const struct connection *c)
{
	struct connection *reply = other_direction(w, c);

	if (reply && find_way_back(skb, w) && !EQUAL(&reply->translation.exit, &w->way_back)) {
		reply->translation.exit = w->way_back;
		reply->seal = seal_of(&w->other_key, &reply->translation);
	}
	RETURN_NOTHING();
}

INLINE void note_packet(struct work *w, struct connection *c, __u64 now)
{
	__u32 flags = w->outer.tcp_flags;

	c->seen = now;
	c->continued |= !may_open(w);
	c->finished = !(flags & TCP_SYN) && (c->finished || flags & TCP_FIN);
	// Sequence numbers are not checked, so a later packet takes back a reset that the receiver ignored.
	c->reset = !!(flags & TCP_RST);
}

// The node reaches its own addresses by the loopback, whose MTU is huge. Yet for an IPv6 one, Linux ignores
// a path MTU that is not below the MTU of the address's interface. So the node is told IPv6's least.
// A LoadBalancer address that the node holds is not listed as its own, but is the source of calls to it.
INLINE bool needs_least_mtu(const struct tuple *t, const struct address *client)
{
	return t->ipv6 && (EQUAL(&t->source, &t->destination) || kind_of_address(client) == ADDRESS_OWN);
}

STAGE long lower_reported_mtu(struct __sk_buff *skb, struct work *w)
{
	__u32 at = w->outer.transport;
	__be32 least = bpf_htonl(IPV6_LEAST_MTU);
	struct icmp_header icmp;

	if (!needs_least_mtu(&w->translation.tuple, &w->translation.tuple.destination))
		return 0;
	if (bpf_skb_load_bytes(skb, at, &icmp, sizeof(icmp)))
		return -1;
	if (icmp.type != ICMPV6_TOO_BIG)
		return 0;
	return bpf_l4_csum_replace(skb, at + offsetof(struct icmp_header, check), icmp.mtu, least, sizeof(least)) ||
	       bpf_skb_store_bytes(skb, at + offsetof(struct icmp_header, mtu), &least, sizeof(least), 0);
}

STAGE int forward(struct __sk_buff *skb, struct work *w)
{
	struct exit *exit = &w->translation.exit;

	// TCP has agreed on a segment size that fits.
	if (exit->mtu && w->key.tuple.protocol == IPPROTO_UDP && !skb->gso_size && skb->len > ETH_HLEN + exit->mtu) {
		__u32 mtu = needs_least_mtu(&w->key.tuple, &w->key.tuple.source) ? IPV6_LEAST_MTU : exit->mtu;

		return may_open(w) ? answer_error(skb, w, mtu) : TC_ACT_SHOT;
	}
	if (w->is_error ? rewrite_error(skb, w) || lower_reported_mtu(skb, w) : rewrite_packet(skb, w))
		return TC_ACT_SHOT;
	w->translated = true;
	return take_exit(skb, exit);
}

STAGE int open_connection(struct __sk_buff *skb, struct work *w)
{
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!find_frontend(w) || (w->client == CLIENT_POD && is_unserved(w))) {
		if (w->client != CLIENT_POD || !is_displaced(w))
			return NEXT;
		plan_in_place(w);
		w->translation.role = ROLE_DISPLACED_REQUEST;
		return add_connection(w, SHARED_PORTS, now) ? forward(skb, w) : TC_ACT_SHOT;
	}
	if (w->frontend.restricted && !source_admitted(w))
		return TC_ACT_SHOT;
	if (!w->frontend.backends)
		return w->frontend.drop_if_empty ? TC_ACT_SHOT : refuse(skb, w);
	return choose_backend(w, now) && connect(skb, w, now) ? forward(skb, w) : TC_ACT_SHOT;
}

// Translates a packet that read_packet has accepted. NEXT means that it goes on its way, translated or not.
STAGE int serve(struct __sk_buff *skb, struct work *w)
{
	struct connection *c = find_connection(w);
	bool opens = may_open(w);

	if (c && opens && !still_holds(w, c)) {
		remove_connection(w, &w->key, c);
		c = NULL;
	}
	if (!c)
		return opens && w->vpc != NO_VPC ? open_connection(skb, w) : NEXT;
	if (!w->is_error) {
		note_packet(w, c, bpf_ktime_get_coarse_ns());
		if (w->client == CLIENT_OUTSIDE && w->translation.exit.device)
			follow_client(skb, w, c);
	}
	return forward(skb, w);
}

// Returns NULL for a packet that no Service can have to do with.
INLINE struct work *begin(struct __sk_buff *skb, struct side side, enum client client, __u64 vpc)
{
	struct work *w = services_enabled ? element(&work, 0) : NULL;

	if (!w)
		return NULL;
	w->key.side = side;
	w->client = client;
	w->vpc = vpc;
	w->translated = false;
	return read_packet(skb, w) ? w : NULL;
}

INLINE struct work *begin_to_pod(struct __sk_buff *skb, __u32 veth)
{
	return begin(skb, (struct side){ veth, true }, CLIENT_POD, NO_VPC);
}
