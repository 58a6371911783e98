package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/lab"
)

func init() {
	scenes = append(scenes, scene{order: 90, title: "An egress address that outlives its node", play: showEgress, next: []suggestion{
		{"exec node2 -- weft egress", "which node holds each egress address"},
	}})
}

var egressServer = netip.AddrPortFrom(lab.InternetIPv4, 8090)

func showEgress(s *stage) {
	const seen = "You come from 172.17.50.10"
	s.say("The shop's traffic leaves from 172.17.50.10. One node holds that address, and another stands by.")
	s.apply("egress.yaml", "shop")
	s.kubectl("wait", "-n", "shop", "--for=condition=Ready", "--timeout=3m", "veg/out")
	file := slowFile{halfway: make(chan struct{}, 1), rest: make(chan struct{})}
	stop, err := serveOutside(file)
	s.fail(err)
	if s.err != nil {
		return
	}
	defer stop()
	s.expect(seen, "shop/client", curl(egressServer.String())...)
	s.expect("Standby", "node2", "weft", "egress", "-n", "shop")

	holder, survivor := lab.Node2, lab.Node3
	if strings.Contains(s.quietKubectl("get", "-n", "shop", "veg/out", "-o", "jsonpath={.status.workload.nodes}"), string(survivor)) {
		holder, survivor = survivor, holder
	}
	s.say("The client now downloads a file and sends a probe every %v. Halfway through, %s loses power.", lab.GapInterval, holder)
	if s.err != nil {
		return
	}
	// The node comes back whatever happens, since the reader goes on using the lab.
	defer func() {
		ctx := context.WithoutCancel(s.ctx)
		if !holder.Running() {
			s.fail(errors.Join(s.lab.Start(ctx, holder), s.lab.WaitReady(ctx)))
			s.show([]string{"start", string(holder)}, "")
		}
	}()
	download := []string{"curl", "-sS", "-m120", "-o/dev/null", "-w", "%{size_download} bytes\\n", egressServer.String() + "/file"}
	var downloaded string
	var downloading errgroup.Group
	downloading.Go(func() (err error) {
		downloaded, err = s.try("shop/client", download...)
		return err
	})
	gap, err := s.gapAcrossPowerLoss(holder, file.halfway)
	close(file.rest)
	s.fail(errors.Join(err, downloading.Wait()))
	s.show([]string{"stop", string(holder)}, "")
	s.show(append([]string{"exec", "shop/client", "--"}, download...), downloaded)
	if want := fmt.Sprint(fileSize, " bytes"); !strings.Contains(downloaded, want) {
		s.fail(fmt.Errorf("the download gave %q, want %s", downloaded, want))
	}
	s.say("The download completed. The longest gap between two answers was %d ms, and the address is the same.", gap.Milliseconds())
	s.expect(seen, "shop/client", curl(egressServer.String())...)
	s.expect("Silent", string(survivor), "weft", "egress", "-n", "shop")
}

func (s *stage) gapAcrossPowerLoss(node lab.Host, due <-chan struct{}) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(s.ctx, 2*time.Minute)
	defer cancel()
	client, err := s.lab.Sandbox("shop", "client")
	if err != nil {
		return 0, err
	}
	meter, err := lab.StartGapMeter(ctx, client.Netns, egressServer)
	if err != nil {
		return 0, err
	}
	defer meter.Close()
	if _, err := meter.Longest(ctx); err != nil {
		return 0, err
	}
	select {
	case <-due:
	case <-ctx.Done():
		return 0, errors.New("the download did not begin")
	}
	if err := s.lab.Stop(ctx, node); err != nil {
		return 0, err
	}
	return meter.Longest(ctx)
}

const fileSize = 16 << 20

// slowFile is a download that is always under way when the node fails: it trickles from halfway on, until rest is closed.
type slowFile struct{ halfway, rest chan struct{} }

func (f slowFile) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", strconv.Itoa(fileSize))
	piece := make([]byte, 8<<10)
	for sent := 0; sent < fileSize; sent += len(piece) {
		if _, err := w.Write(piece); err != nil {
			return
		}
		if sent == fileSize/2 {
			f.halfway <- struct{}{}
		}
		if sent >= fileSize/2 {
			select {
			case <-f.rest:
			case <-time.After(200 * time.Millisecond):
			}
		}
	}
}

// serveOutside serves the file, tells other HTTP clients their address, and echoes UDP.
func serveOutside(file slowFile) (stop func(), err error) {
	var listener net.Listener
	var packets net.PacketConn
	err = lab.Outside.Netns().Do(func() (err error) {
		listener, err = net.Listen("tcp", egressServer.String())
		if err != nil {
			return err
		}
		packets, err = net.ListenPacket("udp", egressServer.String())
		if err != nil {
			listener.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	pages := http.NewServeMux()
	pages.Handle("/file", file)
	pages.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintln(w, "You come from", host)
	})
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: pages}
	go func() { _ = server.Serve(listener) }() // It ends only by Close.
	go func() {
		buffer := make([]byte, 256)
		for n, client, err := packets.ReadFrom(buffer); err == nil; n, client, err = packets.ReadFrom(buffer) {
			_, _ = packets.WriteTo(buffer[:n], client) // A lost answer shows in the gap.
		}
	}()
	return func() {
		server.Close()
		packets.Close()
	}, nil
}
