// SPDX-License-Identifier: Apache-2.0
// Choosing a new connection's backend. The result is in w->member.
#pragma once

#include "service_packet.h"

// The same on every node, so that each picks the same backend.
#define MAGLEV_SEED 0x77656674

INLINE __u8 kind_of_address(const struct address *address)
{
	__u8 *kind = bpf_map_lookup_elem(&node_addresses, address);

	return kind ? *kind : 0;
}

INLINE void name_frontend(struct work *w, __u64 vpc)
{
	struct tuple *t = &w->key.tuple;

	w->member.frontend = (struct frontend_key){ vpc, t->destination, t->destination_port, t->protocol, t->ipv6 };
}

INLINE bool load_frontend(struct work *w)
{
	struct frontend *found = bpf_map_lookup_elem(&frontends, &w->member.frontend);

	if (found)
		SNAPSHOT(&w->frontend, found);
	return found;
}

STAGE bool find_frontend(struct work *w)
{
	name_frontend(w, w->vpc);
	if (load_frontend(w))
		return true;
	if (kind_of_address(&w->key.tuple.destination) != ADDRESS_OWN)
		return false;
	w->member.frontend.address = (struct address){};
	return load_frontend(w);
}

INLINE bool is_member(struct work *w)
{
	return bpf_map_lookup_elem(&members, &w->member);
}

// Reports whether the backend in w->translation still takes new connections.
STAGE bool backend_remains(struct work *w)
{
	struct translation *t = &w->translation;

	if (t->role == ROLE_DISPLACED_REQUEST)
		return true;
	name_frontend(w, t->vpc);
	if (t->role == ROLE_NODE_PORT_REQUEST)
		w->member.frontend.address = (struct address){};
	w->member.backend = (struct backend){ t->path, t->tuple.destination, t->tuple.destination_port };
	return is_member(w);
}

STAGE bool source_admitted(struct work *w)
{
	struct range_key key = { .bits = 8 * (sizeof(key) - sizeof(key.bits)), .frontend = w->member.frontend, .source = w->key.tuple.source };

	return bpf_map_lookup_elem(&source_ranges, &key);
}

STAGE bool is_unserved(struct work *w)
{
	struct subnet_key key = { .bits = 8 * (sizeof(key) - sizeof(key.bits)), .ipv6 = w->key.tuple.ipv6, .vpc = w->vpc, .source = w->key.tuple.source };

	return bpf_map_lookup_elem(&unserved, &key);
}

STAGE bool pick_backend(struct work *w)
{
	struct frontend *f = &w->frontend;
	struct table_key key = { w->member.frontend, f->table };

	if (f->maglev_size) {
		__u64 hash = mix(HASH_OF(MAGLEV_SEED, &w->key.tuple.source), f->affinity_seconds ? 0 : w->key.tuple.source_port);
		__u32 place = (mix(hash, 0) >> 32) % f->maglev_size;

		key.index = place / MAGLEV_CHUNK;
		struct maglev_chunk *chunk = bpf_map_lookup_elem(&maglev, &key);
		if (!chunk)
			return false;
		key.index = chunk->backend[place % MAGLEV_CHUNK];
	} else {
		key.index = bpf_get_prandom_u32() % f->backends;
	}
	struct backend *backend = bpf_map_lookup_elem(&backends, &key);
	if (backend)
		SNAPSHOT(&w->member.backend, backend);
	return backend && is_member(w);
}

// The agent may switch tables between two lookups, and then the new one is whole.
INLINE bool pick_current_backend(struct work *w)
{
	return pick_backend(w) || (load_frontend(w) && w->frontend.backends && pick_backend(w));
}

STAGE bool choose_backend(struct work *w, __u64 now)
{
	if (!w->frontend.affinity_seconds)
		return pick_current_backend(w);

	struct affinity_key key = { w->member.frontend, w->key.side, w->key.tuple.source };
	struct affinity *last = bpf_map_lookup_elem(&affinity, &key);
	if (last && last->used + w->frontend.affinity_seconds * SECOND > now) {
		SNAPSHOT(&w->member.backend, &last->backend);
		if (is_member(w)) {
			last->used = now;
			return true;
		}
	}
	if (!pick_current_backend(w))
		return false;
	struct affinity next = { w->member.backend, now };
	update_element(&affinity, &key, &next, BPF_ANY);
	return true;
}
