package netio

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// holdBatch keeps what is posted from being delivered until the batch is run.
func holdBatch(t *testing.T) *batch {
	b := new(batch)
	outbox.mu.Lock()
	defer outbox.mu.Unlock()
	outbox.open = b
	t.Cleanup(func() {
		outbox.mu.Lock()
		defer outbox.mu.Unlock()
		outbox.open = nil
	})
	return b
}

// postData tries until the poller, which sees no crowd, does not get in between.
func (p *pair) postData(data []byte) {
	p.t.Helper()
	eventually(p.t, "a write to be posted", func() bool {
		crowded.Store(true)
		return p.Socket.postCopy(data)
	})
}

func (p *pair) postSplice(before, data []byte) {
	p.t.Helper()
	source, piped := newPair(p.t), parcel{pipe: borrowPipe(), data: before}
	source.arrive(data)
	var err error
	piped.piped, err = source.Splice(piped.pipe)
	check(p.t, err)
	taken := p.Socket.post(&piped)
	if !taken {
		p.t.Fatal("the splice was not posted")
	}
}

func (p *pair) writeAndEnd(data []byte) error {
	_, err := p.Write(data)
	return errors.Join(err, p.CloseWrite())
}

func pipesInUse() int {
	pipes.mu.Lock()
	defer pipes.mu.Unlock()
	return int(openPipes.Load()) - len(pipes.items)
}

func TestWhatIsPostedGoesFirst(t *testing.T) {
	first, small, large := noise()[1:][:3000], noise()[2:][:100], noise()[3:][:20_000]
	posts := map[string]func(*pair){
		"write":  func(p *pair) { p.postData(first) },
		"splice": func(p *pair) { p.postSplice(first[:100], first[100:]) },
	}
	followers := map[string]struct {
		data []byte
		send func(p, source *pair) error
	}{
		"a small write": {small, func(p, _ *pair) error { return p.writeAndEnd(small) }},
		"a large write": {large, func(p, _ *pair) error { return p.writeAndEnd(large) }},
		"a last write":  {small, func(p, _ *pair) error { return p.WriteLast(small) }},
		"CloseWrite":    {nil, func(p, _ *pair) error { return p.CloseWrite() }},
		"CloseWhenSent": {nil, func(p, _ *pair) error {
			p.Socket.CloseWhenSent(patience)
			return nil
		}},
		"a splice": {slices.Concat(small, large), func(p, source *pair) error {
			_, err := p.SpliceFrom(small, source, nil)
			return errors.Join(err, p.CloseWrite())
		}},
	}
	for postName, post := range posts {
		for name, follower := range followers {
			for _, state := range []string{"with room", "full", "full and tried"} {
				t.Run(fmt.Sprintf("%s then %s, %s", postName, name, state), func(t *testing.T) {
					p, source := newPair(t), newPair(t)
					source.arrive(large)
					var earlier []byte
					if state != "with room" {
						earlier = p.clog()
					}
					b := holdBatch(t)
					post(p)
					if state == "full and tried" {
						b.Run()
					}
					done := inBackground(func() error { return follower.send(p, source) })
					p.peerGets(slices.Concat(earlier, first, follower.data))
					check(t, receive(t, done))
					eventually(t, "the pipes to be given back", func() bool { return pipesInUse() == 0 })
				})
			}
		}
	}
}

func TestCloseSendsWhatIsPosted(t *testing.T) {
	p, b := newPair(t), holdBatch(t)
	p.postSplice(noise()[:100], noise()[100:20_000])
	check(t, p.Close())
	next := newPair(t) // which may have the same descriptor
	b.Run()
	p.peerGets(noise()[:20_000])
	check(t, next.CloseWrite())
	next.peerGets(nil)
}

func TestAPostedWriteNeedsNoLaterCall(t *testing.T) {
	for _, full := range []bool{false, true} {
		p := newPair(t)
		var want []byte
		if full {
			want = p.clog()
		}
		data := []byte("posted")
		want = append(want, data...)
		p.postData(data)
		clear(data) // the caller has its memory back
		got := make([]byte, len(want))
		_, err := io.ReadFull(p.peer, got)
		check(t, err)
		sameBytes(t, got, want)
	}
}

func TestAResetThatADeliveryMeetsIsStillReported(t *testing.T) {
	for name, post := range map[string]func(*pair){
		"write":  func(p *pair) { p.postData(noise()[:100]) },
		"splice": func(p *pair) { p.postSplice(nil, noise()[:100]) },
	} {
		t.Run(name, func(t *testing.T) {
			p, b := newPair(t), holdBatch(t)
			post(p)
			p.resetByPeer()
			b.Run()
			failsWith(t, p.Fill(), unix.ECONNRESET)
			crowded.Store(true)
			if _, err := p.Write([]byte("more")); err == nil {
				t.Error("a later write succeeded")
			}
			if !p.Socket.Broken() || pipesInUse() != 0 {
				t.Errorf("broken: %v; pipes in use: %d", p.Socket.Broken(), pipesInUse())
			}
		})
	}
}

func TestAResetThatAWriteMeetsIsStillReported(t *testing.T) {
	p := newPair(t)
	p.resetByPeer()
	_, err := p.Write(noise()[:2*SmallBuffer]) // too large to be posted
	failsWith(t, err, unix.ECONNRESET)
	failsWith(t, p.Fill(), unix.ECONNRESET) // the kernel would report an orderly end
	crowded.Store(true)
	_, err = p.Write([]byte("after the gap"))
	failsWith(t, err, unix.ECONNRESET)
	failsWith(t, p.CloseWrite(), unix.ECONNRESET)
}

func TestAWriteThatFailsAfterAnOrderlyEndLeavesItOrderly(t *testing.T) {
	p := newPair(t)
	check(t, p.peer.CloseWrite())
	p.resetByPeer()
	_, err := p.Write(noise()[:2*SmallBuffer])
	failsWith(t, err, unix.EPIPE)
	failsWith(t, p.Fill(), io.EOF)
}

func TestNothingFollowsAPostedWriteThatTimedOut(t *testing.T) {
	p := newPair(t)
	holdBatch(t)
	p.postData([]byte("lost"))
	p.Socket.setDeadline(&p.Socket.out, LongAgo)
	failsWith(t, p.CloseWrite(), os.ErrDeadlineExceeded)
	p.Socket.setDeadline(&p.Socket.out, 0)
	if _, err := p.Write([]byte("after the gap")); err == nil {
		t.Error("a later write succeeded")
	}
	p.Socket.CloseWhenSent(patience)
	_, err := io.ReadAll(p.peer)
	failsWith(t, err, unix.ECONNRESET) // an orderly end would pass for the end of a body
}

func TestMixedWritesArriveInOrder(t *testing.T) {
	for seed := range uint64(4) {
		p, source, random := newPair(t), newPair(t), rand.New(rand.NewPCG(seed, 0))
		account, _ := newAccount(t)
		var got []byte
		done := inBackground(func() (err error) {
			got, err = io.ReadAll(p.peer)
			return err
		})
		rest := noise()
		take := func(most int) (piece []byte) {
			n := 1 + random.IntN(most)
			piece, rest = rest[:n], rest[n:]
			return piece
		}
		for len(rest) > 2<<20 {
			var err error
			crowded.Store(true)
			switch random.IntN(8) {
			case 0:
				_, err = p.Write(take(100_000))
			case 1:
				before := take(500)
				source.arrive(take(10_000))
				crowded.Store(true)
				_, err = p.SpliceFrom(before, source, account)
			case 2, 3:
				buffer := Borrow(false)
				err = p.WriteBorrowed(append(buffer.Bytes()[:0], take(SmallBuffer)...), &buffer)
				clear(buffer.Bytes())
				buffer.Return()
			default:
				_, err = p.Write(take(SmallBuffer))
			}
			check(t, err)
		}
		check(t, p.CloseWrite())
		check(t, receive(t, done))
		sameBytes(t, got, noise()[:len(noise())-len(rest)])
	}
}
