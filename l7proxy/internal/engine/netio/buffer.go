package netio

import (
	"errors"
	"io"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// Buffers are borrowed while there is something in them. A client pays for a large one if it may be held while a peer is awaited.
const (
	SmallBuffer = 4 << 10
	LargeBuffer = 64 << 10
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([SmallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([LargeBuffer]byte) }}
)

// Buffer is borrowed memory. The zero Buffer has none.
type Buffer struct {
	small *[SmallBuffer]byte
	large *[LargeBuffer]byte
	payer *budget.Account
}

// Borrow returns a large Buffer or a small one.
func Borrow(large bool) (b Buffer) {
	if large {
		b.large, _ = largeBuffers.Get().(*[LargeBuffer]byte)
	} else {
		b.small, _ = smallBuffers.Get().(*[SmallBuffer]byte)
	}
	return b
}

// Bytes returns all of b.
func (b *Buffer) Bytes() []byte {
	switch {
	case b.large != nil:
		return b.large[:]
	case b.small != nil:
		return b.small[:]
	}
	return nil
}

// Large reports whether b has LargeBuffer bytes.
func (b *Buffer) Large() bool { return b.large != nil }

// Bill has account pay for b from now until Return, if it is large.
func (b *Buffer) Bill(account *budget.Account) {
	if b.large != nil && b.payer != account {
		b.payer.Keep(-LargeBuffer)
		b.payer = account
		account.Keep(LargeBuffer)
	}
}

// Return makes b the zero Buffer.
func (b *Buffer) Return() {
	switch {
	case b.large != nil:
		b.payer.Keep(-LargeBuffer)
		largeBuffers.Put(b.large)
	case b.small != nil:
		smallBuffers.Put(b.small)
	}
	*b = Buffer{}
}

// Copy hands everything that src yields to write, whose last call has end set. A quiet stream holds only a small buffer.
func Copy(src io.Reader, account *budget.Account, write func(p []byte, end bool) error) (total int64, err error) {
	buffer := Borrow(false)
	defer buffer.Return()
	for {
		buffer.Bill(account)
		buf := buffer.Bytes()
		n, readErr := src.Read(buf)
		end := errors.Is(readErr, io.EOF)
		if n > 0 || end {
			if err := write(buf[:n], end); err != nil {
				return total, err
			}
			total += int64(n)
		}
		switch {
		case end:
			return total, nil
		case readErr != nil:
			return total, readErr
		case buffer.Large() != (n >= SmallBuffer):
			buffer.Return()
			buffer = Borrow(n >= SmallBuffer)
		}
	}
}
