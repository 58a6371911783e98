package downstream

import (
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// earlyBody is what has come of a request's body before it is routed. If that is all, it needs no second goroutine to be forwarded.
type earlyBody struct {
	message.Bytes
	storage []byte // about MaxInlineBody at most
}

// room returns an empty slice with a capacity of size.
func (b *earlyBody) room(size int, account *budget.Account) []byte {
	if size > cap(b.storage) {
		b.storage = slices.Grow(b.storage, size)
	}
	account.Charge(int64(max(cap(b.storage)-netio.SmallBuffer, 0)))
	return b.storage[:0:size]
}
