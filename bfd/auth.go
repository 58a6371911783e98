package bfd

import (
	"crypto/sha1"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// Auth is Keyed SHA1 authentication (RFC 5880, section 6.7.4).
type Auth struct {
	KeyID uint8
	// Key is the shared secret, of 1 to 20 bytes.
	Key []byte
	// Meticulous also refuses a replay of the latest packet. Both ends must agree on it.
	Meticulous bool
}

func (a *Auth) validate() error {
	if a != nil && (len(a.Key) == 0 || len(a.Key) > sha1.Size) {
		return fmt.Errorf("the key has %d bytes; use 1 to %d", len(a.Key), sha1.Size)
	}
	return nil
}

// The layout of the authentication section (RFC 5880, section 4.4).
const (
	authKeyedSHA1      = 4
	authMeticulousSHA1 = 5
	authLength         = 28
	sequenceOffset     = headerLength + 4
	digestOffset       = sequenceOffset + 4
	signedLength       = headerLength + authLength
)

var (
	errUnexpectedAuth = errors.New("the peer authenticates its packets and this end has no key")
	errAuthType       = errors.New("the peer does not use this end's type of authentication")
	errAuthKey        = errors.New("the peer's key or key ID differs")
	errAuthSequence   = errors.New("the packet is replayed, or the peer restarted")
)

// authenticator signs and verifies one session's packets. nil stands for no authentication.
type authenticator struct {
	authType, keyID byte
	key             [sha1.Size]byte
	sent, received  uint32 // the latest sequence numbers
}

func newAuthenticator(auth *Auth, firstSequence uint32) *authenticator {
	if auth == nil {
		return nil
	}
	a := &authenticator{authType: authKeyedSHA1, keyID: auth.KeyID, sent: firstSequence}
	if auth.Meticulous {
		a.authType = authMeticulousSHA1
	}
	copy(a.key[:], auth.Key)
	return a
}

func (a *authenticator) sign(data []byte) []byte {
	if a == nil {
		return data
	}
	a.sent++
	data[1] |= flagAuth
	data[3] = signedLength
	data = binary.BigEndian.AppendUint32(append(data, a.authType, authLength, a.keyID, 0), a.sent)
	return append(data, a.digest(data)...)
}

// digest hashes a packet with the key standing in the digest's place.
func (a *authenticator) digest(data []byte) []byte {
	sum := sha1.Sum(slices.Concat(data[:digestOffset], a.key[:]))
	return sum[:]
}

// verify checks a packet. Its sequence number counts only if sequenceKnown.
func (a *authenticator) verify(p packet, sequenceKnown bool) error {
	data := p.signed
	switch {
	case a == nil && data == nil:
		return nil
	case a == nil:
		return errUnexpectedAuth
	case len(data) != signedLength || data[headerLength] != a.authType || data[headerLength+1] != authLength:
		return errAuthType
	case data[headerLength+2] != a.keyID || subtle.ConstantTimeCompare(data[digestOffset:], a.digest(data)) != 1:
		return errAuthKey
	}
	sequence := binary.BigEndian.Uint32(data[sequenceOffset:])
	ahead := sequence - a.received // wraps, as the numbers do
	if sequenceKnown && (ahead > 3*uint32(p.multiplier) || ahead == 0 && a.authType == authMeticulousSHA1) {
		return errAuthSequence
	}
	a.received = sequence
	return nil
}
