package bindings

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

// MaxFrame fits the least MTU that IPv6 allows.
const MaxFrame = 1280

// Key encrypts and authenticates frames, because they carry a tenant's addresses over networks that others share.
type Key struct{ aead cipher.AEAD }

// NewKey derives a Key from a gateway's. The label stands for the wire format: with another, replicas ignore each other's frames.
func NewKey(gateway []byte) Key {
	// With these sizes none of the three can fail.
	secret, _ := hkdf.Key(sha256.New, gateway, nil, "weft bindings 1", 32)
	block, _ := aes.NewCipher(secret)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return Key{aead}
}

type frameKind uint8

const (
	// frameAck gives the Sequence that the subscriber expects next.
	frameAck frameKind = iota
	frameRecords
	// frameReset tells a subscriber that its stream is unknown.
	frameReset
)

type header struct {
	Kind     frameKind
	From, To failover.ID
	// Stream is the subscriber's clock when it subscribed, so a frame that is replayed later belongs to no stream.
	Stream, Sequence uint64
}

type frame struct {
	header
	payload []byte
}

const (
	lengthSize, headerSize, sealSize = 2, 33, 28
	// maxRecord is the size of an IPv6 binding.
	maxRecord  = 2 + 4*(16+2)
	maxPayload = MaxFrame - lengthSize - headerSize - sealSize
)

// seal puts the length first, since Ethernet pads short frames.
func (k Key) seal(h header, payload []byte) []byte {
	plain, _ := binary.Append(make([]byte, 0, headerSize+len(payload)), binary.BigEndian, h) // its size is fixed
	plain = append(plain, payload...)
	return k.aead.Seal(binary.BigEndian.AppendUint16(make([]byte, 0, MaxFrame), uint16(len(plain)+sealSize)), nil, plain, nil)
}

func (k Key) open(sealed []byte) (f frame, ok bool) {
	if len(sealed) < lengthSize || len(sealed) < lengthSize+int(binary.BigEndian.Uint16(sealed)) {
		return f, false
	}
	plain, err := k.aead.Open(nil, nil, sealed[lengthSize:][:binary.BigEndian.Uint16(sealed)], nil)
	if err != nil {
		return f, false
	}
	n, err := binary.Decode(plain, binary.BigEndian, &f.header)
	f.payload = plain[n:]
	return f, err == nil
}

type recordKind uint8

const (
	recordOpened recordKind = iota
	recordEnded
	// recordDumped is a binding that a dump found.
	recordDumped
	// recordBegin and recordEnd enclose a complete dump of the egress IPs that the latter lists.
	recordBegin
	recordEnd
)

// record is one item of a stream. Of its Entry only the protocol, the tuples and Replied travel.
type record struct {
	kind recordKind
	conntrack.Entry
	egressIPs failover.EgressIPSet
}

// Bits of a binding's second byte.
const (
	flagIPv6 = 1 << iota
	flagUDP
	flagReplied
)

func (r record) append(data []byte) []byte {
	data = append(data, byte(r.kind))
	if r.kind >= recordBegin {
		return binary.BigEndian.AppendUint16(data, uint16(r.egressIPs))
	}
	var flags byte
	if r.Original.Source.Addr().Is6() {
		flags |= flagIPv6
	}
	if r.Protocol == unix.IPPROTO_UDP {
		flags |= flagUDP
	}
	if r.Replied {
		flags |= flagReplied
	}
	data = append(data, flags)
	for _, end := range r.ends() {
		data, _ = end.AppendBinary(data) // it cannot fail
	}
	return data
}

func (r *record) ends() [4]*netip.AddrPort {
	return [...]*netip.AddrPort{&r.Original.Source, &r.Original.Destination, &r.Reply.Source, &r.Reply.Destination}
}

// parseRecords stops at the first that is cut short.
func parseRecords(data []byte) (records []record) {
	for len(data) >= 3 {
		r := record{kind: recordKind(data[0])}
		if r.kind >= recordBegin {
			r.egressIPs = failover.EgressIPSet(binary.BigEndian.Uint16(data[1:]))
			records, data = append(records, r), data[3:]
			continue
		}
		flags, size := data[1], 4+2
		if flags&flagIPv6 != 0 {
			size = 16 + 2
		}
		r.Protocol, r.Replied = unix.IPPROTO_TCP, flags&flagReplied != 0
		if flags&flagUDP != 0 {
			r.Protocol = unix.IPPROTO_UDP
		}
		data = data[2:]
		for _, end := range r.ends() {
			if len(data) < size || end.UnmarshalBinary(data[:size]) != nil {
				return records
			}
			data = data[size:]
		}
		records = append(records, r)
	}
	return records
}

// connection identifies a binding by its first packet.
type connection struct {
	protocol uint8
	conntrack.Tuple
}

func connectionOf(e conntrack.Entry) connection { return connection{e.Protocol, e.Original} }
