package netio

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"testing/iotest"
)

func TestAReaderPaysOnlyWhileItHoldsMuch(t *testing.T) {
	account, all := newAccount(t)
	r := NewReader(bytes.NewReader(noise()))
	r.Account = account
	settlesAt := func(left int, want int64) {
		t.Helper()
		r.Discard(len(r.Buffered()) - left)
		held := bytes.Clone(r.Buffered())
		r.Settle()
		sameBytes(t, r.Buffered(), held)
		if all.Used() != want || (r.buffer.Bytes() == nil) != (left == 0) {
			t.Errorf("with %d bytes left: charged %d, want %d; the buffer has %d", left, all.Used(), want, len(r.buffer.Bytes()))
		}
	}
	check(t, errors.Join(r.Fill(), r.Fill()))
	failsWith(t, r.Fill(), io.ErrShortBuffer)
	settlesAt(maxFill, LargeBuffer)
	settlesAt(SmallBuffer+1, LargeBuffer)
	settlesAt(SmallBuffer, 0)
	settlesAt(0, 0)
	check(t, r.Fill())
	settlesAt(maxFill, LargeBuffer)
	r.Release()
}

func TestCopyPaysForItsBufferHoweverItEnds(t *testing.T) {
	for _, want := range []error{nil, io.ErrUnexpectedEOF, io.ErrClosedPipe} {
		account, all := newAccount(t)
		var src io.Reader = bytes.NewReader(noise())
		if errors.Is(want, io.ErrUnexpectedEOF) {
			src = io.MultiReader(src, iotest.ErrReader(want))
		}
		_, err := Copy(src, account, func(p []byte, _ bool) error {
			if len(p) <= SmallBuffer {
				return nil
			}
			if all.Used() != LargeBuffer {
				t.Errorf("charged %d for a large buffer", all.Used())
			}
			if errors.Is(want, io.ErrClosedPipe) {
				return want
			}
			return nil
		})
		failsWith(t, err, want)
	}
}

func TestAStalledSpliceIsPaidForUntilItEnds(t *testing.T) {
	account, all := newAccount(t)
	p, source := newPair(t), newPair(t)
	source.arrive(noise()[:20_000])
	done := inBackground(func() error {
		_, err := p.SpliceFrom(noise(), source, account)
		return err
	})
	eventually(t, "the charge", func() bool { return all.InKernel() == 20_000 })
	p.Abort()
	failsWith(t, receive(t, done), net.ErrClosed)

	next := newPair(t) // which must get nothing of what the pipe still had
	source.arrive([]byte("fresh"))
	_, err := next.SpliceFrom(nil, source, account)
	check(t, errors.Join(err, next.CloseWrite()))
	next.peerGets([]byte("fresh"))
}

func TestQueuesArePaidForUntilThePeerReads(t *testing.T) {
	account, all := newAccount(t)
	p := newPair(t)
	p.Socket.Bill(account)
	done := inBackground(func() error { return p.writeAndEnd(noise()) })
	eventually(t, "the charge", func() bool { return all.InKernel() > LargeBuffer })
	p.peerGets(noise())
	check(t, receive(t, done))
	eventually(t, "the refund", func() bool { return all.Used() == 0 })
}
