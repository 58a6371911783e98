package upstream

import (
	"io"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

type splicedBody struct {
	io.Reader
	splices bool
	arrived int
}

func (b splicedBody) Splices() bool                   { return b.splices }
func (b splicedBody) Splice(*netio.Pipe) (int, error) { return b.arrived, nil }

func TestAnUploadPaysForAPipeOnlyOnceItUsesOne(t *testing.T) {
	for name, body := range map[string]splicedBody{
		"chunked, or under TLS": {},
		"yet to arrive":         {splices: true},
		"spliced":               {splices: true, arrived: 1},
	} {
		memory, account := budget.New(1<<30), new(budget.Account)
		memory.Open(account, budget.HolderFunc(func(bool) {}), nil, budget.Client{})
		body.Reader = strings.NewReader("")
		s := newSpool(&message.Request{Body: body, Account: account}, new(watchdog), defaultBufferLimit)
		s.forgo()
		upload := s.newCursor()
		if upload.Splices() != body.splices {
			t.Errorf("%s: it splices: %v", name, upload.Splices())
		}
		if body.splices {
			_, _ = upload.Splice(nil) // it cannot fail
		}
		if paid := memory.Used() >= netio.PipeSize; paid != (body.arrived > 0) {
			t.Errorf("%s: %d bytes are charged", name, memory.Used())
		}
	}
}
