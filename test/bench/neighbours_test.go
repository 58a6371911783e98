package bench

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	window       = 6 * time.Second
	requestEvery = 2 * time.Millisecond
)

// TestBenchProxyNeighbours times one tenant's requests while another takes all that it can of the same proxy.
func TestBenchProxyNeighbours(t *testing.T) {
	Select(t, "neighbours", "proxy-neighbours")
	s := newSite(t)
	pinSelf(t, s.loadCPU[0])
	var worst, worstWindow, peak float64
	for _, abuse := range abuses() {
		t.Run(abuse.name, func(t *testing.T) {
			n := newNeighbour(t, s, abuse)
			var quiet, loaded []float64
			for range Runs(t, 3) {
				quiet = append(quiet, n.proxy.p99(t))
			}
			for range quiet {
				stop := n.spawn(t, abuse.name)
				loaded = append(loaded, n.proxy.p99(t))
				abuse.check(t, n)
				stop()
				time.Sleep(2 * time.Second) // for the proxy to clear up
			}
			t.Logf("p99 in µs: quiet %.0f, beside the neighbour %.0f", quiet, loaded)
			ratio := Median(loaded) / Median(quiet)
			Record(t, "proxy_neighbour_"+abuse.name+"_p99", ratio)
			Record(t, "proxy_neighbour_"+abuse.name+"_mib", n.proxy.mebibytes(t, "VmHWM"))
			worstWindow = max(worstWindow, slices.Max(loaded)/Median(quiet))
			worst, peak = max(worst, ratio), max(peak, n.proxy.mebibytes(t, "VmHWM"))
		})
	}
	Record(t, "proxy_neighbour_p99", worst)
	Record(t, "proxy_neighbour_worst_window_p99", worstWindow)
	Record(t, "proxy_neighbour_peak_mib", peak)
}

// p99 sends requests at a steady rate, whether or not earlier ones have been answered, and returns microseconds.
// Every tenth makes a new connection. Any failed request fails the test.
func (s *server) p99(t *testing.T) float64 {
	took, idle := make([]time.Duration, window/requestEvery), make(chan *keptConn, 64)
	var requests sync.WaitGroup
	var failed sync.Once
	pace := time.NewTicker(requestEvery)
	defer pace.Stop()
	for i := range took {
		<-pace.C
		requests.Go(func() {
			conn := new(keptConn)
			if i%10 != 0 {
				select {
				case conn = <-idle:
				default:
				}
			}
			start := time.Now()
			status, err := conn.exchange(new(net.Dialer), s.plain, get(route{}.Host(), route{}.Prefix()+"/small"))
			took[i] = time.Since(start)
			if status != http.StatusOK {
				failed.Do(func() { t.Errorf("request %d of the bystander: status %d, %v", i, status, err) })
			}
			if err != nil || i%10 == 0 {
				conn.close()
				return
			}
			select {
			case idle <- conn:
			default:
				conn.close()
			}
		})
	}
	requests.Wait()
	for len(idle) > 0 {
		(<-idle).close()
	}
	slices.Sort(took)
	return float64(took[len(took)*99/100].Microseconds())
}

func get(host, path string) []byte {
	return fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, host)
}

// keptConn is an HTTP/1.1 client that never retries. The zero value connects when it is first used.
type keptConn struct {
	conn net.Conn
	in   *bufio.Reader
}

func (c *keptConn) exchange(dialer *net.Dialer, port int, request []byte) (status int, err error) {
	if c.conn == nil {
		c.conn, err = dialer.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return 0, err
		}
		c.in = bufio.NewReaderSize(c.conn, 1024)
	}
	_ = c.conn.SetDeadline(time.Now().Add(30 * time.Second)) // the write reports a closed connection
	if _, err := c.conn.Write(request); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, err
	}
	return resp.StatusCode, nil
}

func (c *keptConn) close() {
	if c.conn != nil {
		c.conn.Close()
	}
	c.conn = nil
}
