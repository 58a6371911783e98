package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/lab"
)

// FlowCounts has a number for each kind of connection.
type FlowCounts struct {
	// Downloads have a server that keeps sending, and Uploads a client that does.
	Downloads, Uploads int
	// Idle TCP connections are silent until they are tested, and then their server speaks first. So are the clients of UDP flows.
	Idle, UDP int
}

// Total adds up the kinds.
func (n FlowCounts) Total() int { return n.Downloads + n.Uploads + n.Idle + n.UDP }

// Flows are open connections from a pod to lab.Outside, half of each kind in each family.
type Flows struct {
	c      *Cluster
	opened FlowCounts
	// downloads, uploads and idle hold the end that speaks, and then the one that listens.
	downloads, uploads, idle [][2]net.Conn
	udp                      []udpFlow
	// word is what busy connections repeat. Each test changes it, so that only new data counts.
	word atomic.Uint32
	// heard holds the latest word that has come through each busy connection.
	heard map[net.Conn]*atomic.Uint32
}

type udpFlow struct {
	client net.Conn
	server *net.UDPConn
	seenAs netip.AddrPort
}

// busyInterval is the time between a busy connection's segments.
const busyInterval = 250 * time.Millisecond

// OpenFlows connects, and resets the connections when the test ends. The pod must already reach the outside.
func (p Place) OpenFlows(count FlowCounts) *Flows {
	p.c.T.Helper()
	f := &Flows{c: p.c, opened: count, heard: map[net.Conn]*atomic.Uint32{}}
	for family, addr := range Internet {
		var listener *net.TCPListener
		var datagrams *net.UDPConn
		p.c.Must(lab.Outside.Netns().Do(func() (err error) {
			// Keep-alive probes would have the idle connections speak.
			listening, err := (&net.ListenConfig{KeepAlive: -1}).Listen(p.c.Context(), "tcp", netip.AddrPortFrom(addr, 0).String())
			if err == nil {
				listener = listening.(*net.TCPListener)
				datagrams, err = net.ListenUDP("udp", &net.UDPAddr{IP: addr.AsSlice()})
			}
			return err
		}))
		p.c.T.Cleanup(func() { datagrams.Close() })
		half := func(n int) int { return (n + family) / 2 }
		p.c.Must(errors.Join(p.Netns.Do(func() (err error) {
			for i := 0; err == nil && i < half(count.Downloads)+half(count.Uploads)+half(count.Idle); i++ {
				var client, server net.Conn
				client, server, err = f.connect(listener)
				switch {
				case i < half(count.Downloads):
					f.downloads = append(f.downloads, [2]net.Conn{server, client})
				case i < half(count.Downloads)+half(count.Uploads):
					f.uploads = append(f.uploads, [2]net.Conn{client, server})
				default:
					f.idle = append(f.idle, [2]net.Conn{server, client})
				}
			}
			for i := 0; err == nil && i < half(count.UDP); i++ {
				err = f.openUDP(datagrams)
			}
			return err
		}), listener.Close()))
	}
	busy := slices.Concat(f.downloads, f.uploads)
	for _, ends := range busy {
		f.heard[ends[1]] = new(atomic.Uint32)
		go listenForWords(ends[1], f.heard[ends[1]])
	}
	go f.keepBusy(p.c.T.Context(), busy)
	f.Expect() // one that never worked must not pass for one that was lost
	return f
}

func (f *Flows) connect(listener *net.TCPListener) (client, server net.Conn, err error) {
	client, err = (&net.Dialer{Timeout: Patience, KeepAlive: -1}).Dial("tcp", listener.Addr().String())
	if err == nil {
		server, err = listener.Accept()
	}
	for _, conn := range []net.Conn{client, server} {
		if tcp, ok := conn.(*net.TCPConn); ok {
			f.c.T.Cleanup(func() { _ = errors.Join(tcp.SetLinger(0), tcp.Close()) })
		}
	}
	return client, server, err
}

func (f *Flows) openUDP(server *net.UDPConn) error {
	client, err := net.Dial("udp", server.LocalAddr().String())
	if err != nil {
		return err
	}
	f.c.T.Cleanup(func() { client.Close() })
	flow := udpFlow{client: client, server: server}
	err = poll(func() error {
		name := []byte(client.LocalAddr().String())
		_, err := client.Write(name)
		err = errors.Join(err, server.SetReadDeadline(time.Now().Add(time.Second)))
		for got, n := make([]byte, 64), 0; err == nil && !bytes.Equal(got[:n], name); {
			n, flow.seenAs, err = server.ReadFromUDPAddrPort(got)
		}
		return err
	})
	f.udp = append(f.udp, flow)
	return err
}

func (f *Flows) keepBusy(ctx context.Context, busy [][2]net.Conn) {
	// Conntrack may forget a UDP flow after 30 s, so its server sends every 10 s. That cannot make a binding that is missing.
	const turns, udpTurns = 25, 1000
	ticker := time.NewTicker(busyInterval / turns)
	defer ticker.Stop()
	for turn := 0; ctx.Err() == nil; turn++ {
		<-ticker.C
		for i := turn % turns; i < len(busy); i += turns {
			_, _ = busy[i][0].Write([]byte{byte(f.word.Load())}) // one that has failed is not heard
		}
		for i := turn % udpTurns; i < len(f.udp); i += udpTurns {
			_, _ = f.udp[i].server.WriteToUDPAddrPort([]byte{0}, f.udp[i].seenAs)
		}
	}
}

func listenForWords(conn net.Conn, heard *atomic.Uint32) {
	buffer := make([]byte, 256)
	for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
		heard.Store(uint32(buffer[n-1]))
	}
}

// Alive counts the connections that move new data within patience, the idle ones in both directions.
func (f *Flows) Alive(patience time.Duration) (alive FlowCounts) {
	word, deadline := byte(f.word.Add(1)), time.Now().Add(patience)
	var mu sync.Mutex
	var tests errgroup.Group
	tests.SetLimit(64)
	test := func(tally *int, works func() bool) {
		tests.Go(func() error {
			if works() {
				mu.Lock()
				defer mu.Unlock()
				*tally++
			}
			return nil
		})
	}
	// Each silent connection has its own patience, unless so many have failed that they would take all day.
	ownDeadline := func() time.Time {
		if time.Now().After(deadline.Add(Patience)) {
			return time.Now().Add(10 * time.Millisecond)
		}
		return time.Now().Add(patience)
	}
	for tally, busy := range map[*int][][2]net.Conn{&alive.Downloads: f.downloads, &alive.Uploads: f.uploads} {
		for _, ends := range busy {
			test(tally, func() bool {
				for byte(f.heard[ends[1]].Load()) != word && time.Now().Before(deadline) {
					time.Sleep(10 * time.Millisecond)
				}
				return byte(f.heard[ends[1]].Load()) == word
			})
		}
	}
	for _, ends := range f.idle {
		test(&alive.Idle, func() bool {
			by := ownDeadline()
			return passWord(ends[0], ends[1], word, by) && passWord(ends[1], ends[0], word, by)
		})
	}
	for _, flow := range f.udp {
		test(&alive.UDP, func() bool { return flow.reaches(word, ownDeadline()) })
	}
	_ = tests.Wait()
	return alive
}

func passWord(from io.Writer, to net.Conn, word byte, deadline time.Time) bool {
	_, err := from.Write([]byte{word})
	return err == nil && awaitWord(to, word, deadline)
}

func awaitWord(conn net.Conn, word byte, deadline time.Time) bool {
	got, err := []byte{^word}, conn.SetReadDeadline(deadline)
	for err == nil && got[0] != word {
		_, err = conn.Read(got)
	}
	return err == nil
}

// reaches has the server send to the address and port at which it first saw the client.
func (u udpFlow) reaches(word byte, deadline time.Time) bool {
	for time.Now().Before(deadline) {
		_, err := u.server.WriteToUDPAddrPort([]byte{word}, u.seenAs)
		if err == nil && awaitWord(u.client, word, time.Now().Add(time.Second)) {
			return true
		}
	}
	return false
}

// Expect fails the test unless every connection is alive.
func (f *Flows) Expect() {
	f.c.T.Helper()
	if alive := f.Alive(patience()); alive != f.opened {
		f.c.Must(fmt.Errorf("of the connections %+v, only %+v are alive", f.opened, alive))
	}
}
