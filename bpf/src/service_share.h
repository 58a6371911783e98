// SPDX-License-Identifier: Apache-2.0
// Who is charged for a Service's connection. Its reply's entry says, since only that holds all that is needed
// when the connection goes: the client, the backend, and in two fields that a reply does not use, the rest.
#pragma once

#include "conntrack.h"

// The flags in a reply's path. The connection has one of the node's source ports:
#define HOLDS_PORT 1
// Its backend is to see the client all the same; see service_client.h.
#define SHOWS_CLIENT 2
// It is the second connection, which does that at the backend's veth.
#define AT_BACKEND 4

INLINE bool is_reply_at_backend(const struct translation *t)
{
	return t->role == ROLE_REPLY && t->path & AT_BACKEND;
}

INLINE struct tenant *tenant_of(const struct translation *reply)
{
	return (struct tenant *)&reply->vpc;
}

INLINE __u64 source_port_pool(const struct connection_key *reply)
{
	return port_pool(reply->hook.veth, &reply->tuple.source, reply->tuple.source_port, reply->tuple.protocol);
}

// An address outside is one client, whatever it calls. The node calls for many, so it is one at each port.
INLINE __u64 caller_at(const struct hook *hook, const struct tuple *request)
{
	return address_client(&request->source, hook->received ? 0 : request->destination_port);
}

STAGE void claim_as_client_of(const struct translation *reply)
{
	struct claimant *who = element(&claimant, 0);

	if (who) {
		reverse(&who->tuple, &reply->tuple);
		who->veth = reply->reverse_hook.veth;
		who->client = who->veth ?: caller_at(&reply->reverse_hook, &who->tuple);
		who->tenant = *tenant_of(reply);
	}
	RETURN_NOTHING();
}

// Replaces the claimant's client, and leaves its tenant.
STAGE void claim_as_outsider(const struct address *address)
{
	struct claimant *who = element(&claimant, 0);

	if (who) {
		who->veth = 0;
		who->client = address_client(address, 0);
	}
	RETURN_NOTHING();
}

INLINE void charge_connection(const struct connection_key *key, const struct translation *reply, int amount)
{
	claim_as_client_of(reply);
	if (reply->path & AT_BACKEND)
		claim_as_outsider(&key->tuple.destination);
	charge(RESOURCE_CONNECTIONS, 0, amount);
	if (reply->path & HOLDS_PORT)
		charge(RESOURCE_SOURCE_PORTS, source_port_pool(key), amount);
}

// Makes the sender of a packet for svc->frontend the claimant.
STAGE void claim_as_caller(const struct service_context *svc)
{
	struct claimant *who = element(&claimant, 0);

	claim_as_port(svc->key.hook.veth);
	if (who) {
		who->tuple = svc->key.tuple;
		if (!who->veth) {
			who->client = caller_at(&svc->key.hook, &who->tuple);
			who->tenant = svc->frontend.tenant;
		}
	}
	RETURN_NOTHING();
}

// Reports whether the connection in svc->translation has a source address that all clients share.
INLINE bool holds_port(const struct service_context *svc)
{
	return svc->translation.redirect.flags && svc->translation.role != ROLE_FILTERED_REQUEST;
}

INLINE bool is_relayed(const struct service_context *svc)
{
	return holds_port(svc) && svc->translation.path <= PATH_NODE;
}

// Completes the reply in svc->new_entry, and makes its client the claimant.
STAGE void assign_tenant(struct service_context *svc)
{
	struct translation *reply = &svc->new_entry.translation;
	struct claimant *who = element(&claimant, 0);

	claim_as_caller(svc);
	if (who) {
		// A flow of the node's own has no frontend.
		if (!who->veth && svc->translation.role == ROLE_DISPLACED_REQUEST)
			who->tenant = (struct tenant){};
		*tenant_of(reply) = who->tenant;
	}
	reply->path = (holds_port(svc) ? HOLDS_PORT : 0) | (svc->shows_client ? SHOWS_CLIENT : 0);
	RETURN_NOTHING();
}

// Returns the level at which the claimant has had its share of the source ports that lead to the backend, or 0.
INLINE int over_port_share(const struct service_context *svc, __u32 ports)
{
	if (!holds_port(svc))
		return 0;
	if (is_relayed(svc) && svc->key.tuple.protocol == IPPROTO_UDP)
		ports = NODE_UDP_PORTS;
	return over_share(RESOURCE_SOURCE_PORTS, source_port_pool(&svc->reply_key), USABLE(ports));
}

// The kernel tracks and masquerades a relayed connection, and remembers it for longer than the Service stage does.
// It also tracks an outside client's that keeps its source.
// Only pods are held to a share of its ports: other clients reach a backend through the backend's own Service.
STAGE enum drop_reason admit_relayed(struct service_context *svc)
{
	struct claimant *who = element(&claimant, 0);
	__u64 hash = hash_flow(0, true, &svc->translation.tuple);
	bool keeps_source = svc->client == CLIENT_OUTSIDE && !svc->translation.redirect.device;

	if (!who || !(is_relayed(svc) || keeps_source) || recall_flow(hash, false))
		return NOT_DROPPED;
	claim_as_client_of(&svc->new_entry.translation);
	if (svc->client == CLIENT_POD)
		who->tuple = svc->translation.tuple;
	enum drop_reason reason = admit_flow(0, svc->client == CLIENT_POD ? MASQUERADED : 0);

	if (!reason)
		recall_flow(hash, true);
	return reason;
}
