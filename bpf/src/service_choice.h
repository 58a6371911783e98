// SPDX-License-Identifier: Apache-2.0
// Choosing a new connection's backend. The result is in svc->member.
#pragma once

#include "service_share.h"

// The same on every node, so that each picks the same backend.
#define MAGLEV_SEED 0x77656674

INLINE void name_frontend(struct service_context *svc, __u64 vpc)
{
	struct tuple *t = &svc->key.tuple;

	svc->member.frontend = (struct frontend_key){ vpc, t->destination, t->destination_port, t->protocol, t->ipv6 };
}

INLINE bool load_frontend(struct service_context *svc)
{
	struct frontend *found = bpf_map_lookup_elem(&frontends, &svc->member.frontend);

	if (found)
		SNAPSHOT(&svc->frontend, found);
	return found;
}

STAGE bool find_frontend(struct service_context *svc, bool own_process)
{
	struct tuple *t = &svc->key.tuple;

	name_frontend(svc, NODE_VPC);
	if (own_process && load_frontend(svc))
		return true;
	svc->member.frontend.vpc = svc->vpc;
	if (load_frontend(svc))
		return true;
	if (!(own_process && is_localhost(&t->destination, t->ipv6)) && kind_of_address(&t->destination) != ADDRESS_OWN)
		return false;
	svc->member.frontend.address = (struct address){};
	return load_frontend(svc);
}

INLINE bool is_member(struct service_context *svc)
{
	return bpf_map_lookup_elem(&members, &svc->member);
}

// Reports whether the backend in svc->translation still takes new connections.
STAGE bool backend_remains(struct service_context *svc)
{
	struct translation *t = &svc->translation;

	if (t->role == ROLE_DISPLACED_REQUEST || t->role == ROLE_FILTERED_REQUEST)
		return true;
	name_frontend(svc, t->vpc);
	if (t->role == ROLE_NODE_PORT_REQUEST)
		svc->member.frontend.address = (struct address){};
	svc->member.backend = (struct backend){ t->path, t->tuple.destination, t->tuple.destination_port };
	return is_member(svc);
}

STAGE bool source_admitted(struct service_context *svc)
{
	struct range_key key = {
		.bits = 8 * (sizeof(key) - sizeof(key.bits)),
		.frontend = svc->member.frontend,
		.source = svc->key.tuple.source,
	};

	return bpf_map_lookup_elem(&source_ranges, &key);
}

// Looks the packet's source up in a map of a VPC's ranges.
INLINE __u8 *find_source(void *ranges, __u64 vpc, const struct service_context *svc)
{
	struct subnet_key key = {
		.bits = 8 * (sizeof(key) - sizeof(key.bits)),
		.ipv6 = svc->key.tuple.ipv6,
		.vpc = vpc,
		.source = svc->key.tuple.source,
	};

	return bpf_map_lookup_elem(ranges, &key);
}

STAGE bool is_unserved(struct service_context *svc)
{
	return find_source(&unserved, svc->vpc, svc);
}

STAGE bool pick_backend(struct service_context *svc)
{
	struct frontend *f = &svc->frontend;
	struct table_key key = { svc->member.frontend, f->table };

	if (f->maglev_size) {
		__u64 hash = mix(HASH_OF(MAGLEV_SEED, &svc->key.tuple.source), f->affinity_seconds ? 0 : svc->key.tuple.source_port);
		__u32 place = (mix(hash, 0) >> 32) % f->maglev_size;

		key.index = place / MAGLEV_CHUNK;
		struct maglev_chunk *chunk = bpf_map_lookup_elem(&maglev, &key);
		if (!chunk)
			return false;
		key.index = chunk->backend[place % MAGLEV_CHUNK];
	} else {
		__u32 choice = svc->by_address ? mix(HASH_OF(MAGLEV_SEED, &svc->key.tuple.source), 0) >> 32 : bpf_get_prandom_u32();

		key.index = choice % f->backends;
	}
	struct backend *backend = bpf_map_lookup_elem(&backends, &key);
	if (backend)
		SNAPSHOT(&svc->member.backend, backend);
	return backend && is_member(svc);
}

// The agent may switch tables between two lookups, and then the new one is whole.
INLINE bool pick_current_backend(struct service_context *svc)
{
	return pick_backend(svc) || (load_frontend(svc) && svc->frontend.backends && pick_backend(svc));
}

STAGE bool choose_backend(struct service_context *svc, __u64 now)
{
	svc->by_address = false;
	if (!svc->frontend.affinity_seconds)
		return pick_current_backend(svc);

	struct affinity_key key = { svc->member.frontend, svc->key.hook, svc->key.tuple.source };
	struct affinity *last = bpf_map_lookup_elem(&affinity, &key);
	if (last && last->used + svc->frontend.affinity_seconds * SECOND > now) {
		SNAPSHOT(&svc->member.backend, &last->backend);
		if (is_member(svc)) {
			last->used = now;
			return true;
		}
	}
	// A client beyond its share evicts nobody, and keeps its backend for as long as the backends stay the same.
	if (!last) {
		claim_as_caller(svc);
		svc->by_address = is_refused(RESOURCE_AFFINITY, 0, 0);
		if (!svc->by_address)
			charge(RESOURCE_AFFINITY, 0, 1);
	}
	if (!pick_current_backend(svc))
		return false;
	if (svc->by_address)
		return true;
	struct affinity next = { svc->member.backend, now };
	update_element(&affinity, &key, &next, BPF_ANY);
	return true;
}
