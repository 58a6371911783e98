package bfd

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"
)

// upWithPoll is laid out by hand from RFC 5880, section 4.1.
var upWithPoll = []byte{
	0x21, 0xe0, 3, 24,
	0, 0, 0, 22,
	0, 0, 0, 11,
	0x00, 0x01, 0x86, 0xa0,
	0x00, 0x0f, 0x42, 0x40,
	0, 0, 0, 0,
}

func TestWireFormat(t *testing.T) {
	want := from(Up)
	want.diagnostic, want.poll, want.minRX = DetectionTimeExpired, true, time.Second
	if got, err := decode(append(slices.Clone(upWithPoll), "padding"...)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
	if got := want.encode(); !bytes.Equal(got, upWithPoll) {
		t.Errorf("encoded % x", got)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for name, edit := range map[string]struct{ at, value byte }{
		"version 0":                  {0, 0x01},
		"multipoint":                 {1, 0xe1},
		"no room for authentication": {1, 0xe4},
		"multiplier 0":               {2, 0},
		"length below the header's":  {3, 23},
		"length beyond the datagram": {3, 25},
		"no discriminator":           {7, 0},
		"Up without ours":            {11, 0},
	} {
		data := slices.Clone(upWithPoll)
		data[edit.at] = edit.value
		if _, err := decode(data); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func verify(a *authenticator, data []byte, sequenceKnown bool) error {
	p, err := decode(data)
	if err != nil {
		return err
	}
	return a.verify(p, sequenceKnown)
}

func TestAuthenticationRefusesOtherKeysAndAnyChangedBit(t *testing.T) {
	auth := &Auth{KeyID: 1, Key: []byte("key")}
	signed := newAuthenticator(auth, 0).sign(from(Up).encode())
	for _, tc := range []struct {
		auth *Auth
		data []byte
		want error
	}{
		{auth, signed, nil},
		{nil, signed, errUnexpectedAuth},
		{auth, upWithPoll, errAuthType},
		{&Auth{KeyID: 1, Key: auth.Key, Meticulous: true}, signed, errAuthType},
		{&Auth{KeyID: 2, Key: auth.Key}, signed, errAuthKey},
		{&Auth{KeyID: 1, Key: []byte("other")}, signed, errAuthKey},
	} {
		if err := verify(newAuthenticator(tc.auth, 0), tc.data, false); !errors.Is(err, tc.want) {
			t.Errorf("with %+v: got %v, want %v", tc.auth, err, tc.want)
		}
	}
	for bit := range 8 * len(signed) {
		forged := slices.Clone(signed)
		forged[bit/8] ^= 1 << (bit % 8)
		if verify(newAuthenticator(auth, 0), forged, false) == nil {
			t.Errorf("bit %d can be changed", bit)
		}
	}
}

func TestSequenceWindow(t *testing.T) {
	const latest = math.MaxUint32 - 2 // so that the window wraps
	for _, meticulous := range []bool{false, true} {
		auth := &Auth{Key: []byte("key"), Meticulous: meticulous}
		for ahead, want := range map[int64]bool{-1: false, 0: !meticulous, 1: true, 9: true, 10: false} {
			receiver := newAuthenticator(auth, 0)
			receiver.received = latest
			signed := newAuthenticator(auth, uint32(latest+ahead-1)).sign(from(Up).encode())
			if err := verify(receiver, signed, true); (err == nil) != want {
				t.Errorf("meticulous %v, %d ahead: %v", meticulous, ahead, err)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	auth := &Auth{Key: []byte("key")}
	f.Add(upWithPoll)
	f.Add(newAuthenticator(auth, 0).sign(from(Down).encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := decode(data)
		if err != nil {
			return
		}
		for _, auth := range []*Auth{nil, auth} {
			m := testMachine(SessionConfig{Timers: fast, Auth: auth})
			_ = m.receive(p, epoch)
			sentAt(t, m, epoch)
			if at := m.wakeAt(); !at.After(epoch) {
				t.Errorf("the session would spin or stall: it wakes at %v", at)
			}
		}
		p.signed = nil
		if again, err := decode(p.encode()); err != nil || !reflect.DeepEqual(again, p) {
			t.Errorf("%+v came back as %+v, %v", p, again, err)
		}
	})
}
