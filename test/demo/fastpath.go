package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
)

func init() {
	scenes = append(scenes, scene{order: 40, title: "Established flows bypass Open vSwitch", play: showFastPath, next: []suggestion{
		{"exec node2 -- weft fastpath off", "switch the fast path; connections stay up"},
	}})
}

func showFastPath(s *stage) {
	var status agentapi.FastPath
	s.until(func() error {
		out, err := s.try("node2", "weft", "fastpath", "status", "-o", "json")
		return errors.Join(err, json.Unmarshal([]byte(out), &status))
	})
	if status.State != agentapi.FastPathOn {
		s.say("This cannot be shown, because the fast path is %s here. Traffic takes OVS's own path.", status.State)
		s.expect(status.State, "node2", "weft", "fastpath", "status")
		return
	}
	s.say("eBPF learns what OVS did to a flow's first packets, and delivers the rest itself.\n" +
		"Red's client sends to its server, on another node, for two seconds.")
	var sent, seen float64
	s.until(func() (err error) {
		sent, seen, err = s.transfer()
		if err == nil && seen > sent/10 {
			err = fmt.Errorf("OVS saw %.0f of %.0f bytes; see 'weft-lab exec node2 -- weft fastpath status'", seen, sent)
		}
		return err
	})
	s.show(append([]string{"exec", "red/client", "--"}, iperf...), "")
	s.say("It sent %.0f MiB. By OVS's own counters, %.2f MiB (%.3f%%) went through OVS on its node.",
		sent/(1<<20), seen/(1<<20), 100*seen/sent)
	s.expect("red", "node2", "weft", "fastpath", "status")
}

var iperf = []string{"iperf3", "-c", "10.0.1.10", "-t", "2"}

// transfer returns the bytes that red's client delivered, and those that its node's OVS handled meanwhile.
func (s *stage) transfer() (sent, seen float64, err error) {
	before, beforeErr := s.ovsBytes()
	out, iperfErr := s.try("red/client", append(iperf, "--json", "--connect-timeout", "5000")...)
	after, afterErr := s.ovsBytes()
	var report struct {
		End struct {
			Received struct{ Bytes float64 } `json:"sum_received"`
		}
	}
	if iperfErr != nil || json.Unmarshal([]byte(out), &report) != nil || report.End.Received.Bytes == 0 {
		return 0, 0, errors.Join(iperfErr, fmt.Errorf("iperf3 printed %s", out))
	}
	return report.End.Received.Bytes, after - before, errors.Join(beforeErr, afterErr)
}

// ovsBytes reads the counters of the first OpenFlow table, which every packet
// meets. They are current after a revalidation that began after the traffic.
func (s *stage) ovsBytes() (count float64, err error) {
	out, err := s.try("node2", "sh", "-c",
		"ovs-appctl revalidator/wait && ovs-appctl revalidator/wait && ovs-ofctl dump-aggregate br-int table=0")
	_, rest, _ := strings.Cut(out, "byte_count=")
	if _, scanErr := fmt.Sscan(rest, &count); err != nil || scanErr != nil {
		return 0, fmt.Errorf("read OVS's counters: %s", out)
	}
	return count, nil
}
