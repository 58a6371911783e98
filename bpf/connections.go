package bpf

import (
	"errors"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
)

// How long a connection may be idle. They follow those that kube-proxy gives to conntrack.
const (
	endedTimeout       = 10 * time.Second
	openingTimeout     = time.Minute
	halfClosedTimeout  = time.Hour
	establishedTimeout = 24 * time.Hour
	exchangeTimeout    = 30 * time.Second
	streamTimeout      = 3 * time.Minute
	// UDP that goes on for this long is a stream.
	longestExchange = 2 * time.Second
)

const roleReply = 0

// idleTimeout is shorter in a crowded map for what a flood leaves behind.
func idleTimeout(protocol uint8, request, reply object.CacheConnection, crowded bool) time.Duration {
	switch {
	case protocol == unix.IPPROTO_UDP && time.Duration(reply.Seen-reply.Opened) > longestExchange:
		return streamTimeout
	case crowded && (protocol == unix.IPPROTO_UDP || request.Continued == 0 || reply.Continued == 0):
		return endedTimeout
	case protocol == unix.IPPROTO_UDP:
		return exchangeTimeout
	case request.Reset != 0 || reply.Reset != 0 || request.Finished != 0 && reply.Finished != 0:
		return endedTimeout
	case request.Continued == 0 || reply.Continued == 0:
		return openingTimeout
	// One FIN may be forged, since its sequence number is not checked.
	case crowded && (request.Finished != 0 || reply.Finished != 0):
		return halfClosedTimeout
	default:
		return establishedTimeout
	}
}

func otherKey(c object.CacheConnection) object.CacheConnectionKey {
	key := object.CacheConnectionKey{Hook: c.Translation.ReverseHook, Tuple: c.Translation.Tuple}
	t := &key.Tuple
	t.Source, t.Destination = t.Destination, t.Source
	t.SourcePort, t.DestinationPort = t.DestinationPort, t.SourcePort
	return key
}

// Expire removes the connections that have ended, have been idle too long, or have lost a device.
// It is for one goroutine at a time.
func (s *Services) Expire() error {
	// A walk visits every bucket, however few are in use.
	at := coarseNow()
	if s.connections.Load() < int64(s.table.current.MaxEntries())/100 && at-s.walked < endedTimeout*3/2 {
		return nil
	}
	s.walked = at
	return errors.Join(s.expire(at), s.expireAffinity(at))
}

func (s *Services) crowded() bool {
	return s.connections.Load() > int64(s.table.current.MaxEntries())/2
}

func (s *Services) expire(now time.Duration) error {
	s.cache.mu.Lock()
	ports := maps.Clone(s.cache.ports)
	s.cache.mu.Unlock()
	var settings object.CacheServiceSettings
	failure := s.maps.ServiceSettings.Lookup(uint32(0), &settings)
	// stranded reports whether the port that an entry is seen on, or the device that it redirects to, has gone.
	stranded := func(key object.CacheConnectionKey, c object.CacheConnection) bool {
		_, isPort := ports[key.Hook.Veth]
		redirect := c.Translation.Redirect
		_, toPort := ports[redirect.Device]
		portGone := key.Hook.Veth != 0 && !isPort
		toNode := redirect.Device == settings.Node.Redirect.Device || redirect.Device == loopback
		targetGone := redirect.Flags == unix.BPF_F_INGRESS && !toPort && !toNode
		return portGone || targetGone
	}
	idle := func(c object.CacheConnection) time.Duration { return now - time.Duration(c.Seen) }

	table, entries := s.table, 0
	crowded := s.crowded()
	count := s.recountConnections()
	defer count.commit()
	err := table.each(func(key object.CacheConnectionKey, c object.CacheConnection) {
		entries++
		lost := stranded(key, c)
		// An entry without its other direction may be one that is just being made.
		if idle(c) < endedTimeout && (!lost || now-time.Duration(c.Opened) < endedTimeout) {
			count.add(key, c)
			return
		}
		back := otherKey(c)
		other, found := table.find(back)
		paired := found && other.Translation.Pair == c.Translation.Pair
		request, reply := c, other
		if c.Translation.Role == roleReply {
			request, reply = other, c
		}
		if paired && !lost && min(idle(c), idle(other)) < idleTimeout(key.Tuple.Protocol, request, reply, crowded) {
			count.add(key, c)
			return
		}
		// A pair is judged by its request's entry, and both go then.
		if paired && !lost && c.Translation.Role == roleReply {
			return
		}
		// The batch is old by now, and the client may have used its port again.
		if again, found := table.find(key); !found {
			entries--
		} else if again.Translation.Pair == c.Translation.Pair && (lost || again.Seen == c.Seen) {
			entries--
			failure = errors.Join(failure, table.drop(key))
			if paired {
				failure = errors.Join(failure, table.drop(back))
			}
		}
	})
	s.connections.Store(int64(entries))
	return errors.Join(err, failure, table.drain())
}
