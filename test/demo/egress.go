package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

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
	stop, err := serveOutside()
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
	s.say("The client now sends a probe every %v, and %s loses power.", lab.GapInterval, holder)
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
	gap, err := s.gapAcrossPowerLoss(holder)
	s.fail(err)
	s.show([]string{"stop", string(holder)}, "")
	s.say("The longest gap between two answers was %d ms, and the address is the same.", gap.Milliseconds())
	s.expect(seen, "shop/client", curl(egressServer.String())...)
	s.expect("Silent", string(survivor), "weft", "egress", "-n", "shop")
}

func (s *stage) gapAcrossPowerLoss(node lab.Host) (time.Duration, error) {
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
	if err := s.lab.Stop(ctx, node); err != nil {
		return 0, err
	}
	return meter.Longest(ctx)
}

// serveOutside tells HTTP clients their address, and echoes UDP.
func serveOutside() (stop func(), err error) {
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
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintln(w, "You come from", host)
	})}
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
