package http2

import (
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

const smallSize, chunkSize = 256, 16 << 10

type chunk struct {
	data       [chunkSize - 32]byte // so that the whole is a size that the allocator has
	start, end int
	next       *chunk
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// inbox is the data of a stream that has arrived and has not been read. It holds memory only for that.
type inbox struct {
	// small comes before the chunks, and spares a short message one.
	small       [smallSize]byte
	start, end  int
	first, last *chunk
	size        int
}

func (b *inbox) write(p []byte, account *budget.Account) {
	fits := b.size == 0 && len(p) <= smallSize
	b.size += len(p)
	if fits {
		b.start, b.end = 0, copy(b.small[:], p)
		return
	}
	for len(p) > 0 {
		if b.last == nil || b.last.end == len(b.last.data) {
			account.Charge(chunkSize)
			fresh, _ := chunks.Get().(*chunk)
			if b.last == nil {
				b.first = fresh
			} else {
				b.last.next = fresh
			}
			b.last = fresh
		}
		n := copy(b.last.data[b.last.end:], p)
		b.last.end += n
		p = p[n:]
	}
}

func (b *inbox) read(p []byte, account *budget.Account) (total int) {
	total = copy(p, b.small[b.start:b.end])
	b.start += total
	for b.first != nil && total < len(p) {
		n := copy(p[total:], b.first.data[b.first.start:b.first.end])
		b.first.start += n
		total += n
		if b.first.start == b.first.end {
			b.dropFirst(account)
		}
	}
	b.size -= total
	return total
}

func (b *inbox) dropFirst(account *budget.Account) {
	done := b.first
	b.first = done.next
	if b.first == nil {
		b.last = nil
	}
	done.start, done.end, done.next = 0, 0, nil
	chunks.Put(done)
	account.Charge(-chunkSize)
}

func (b *inbox) discard(account *budget.Account) {
	for b.first != nil {
		b.dropFirst(account)
	}
	b.start, b.size = b.end, 0
}
