package nodes

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	controlAddress = "172.18.0.2"
	// internet lies on neither of the nodes' networks, and has no route back to pods.
	internet = "198.51.100.1"
	// externalVLAN is the only way from the nodes' second interface to the router.
	externalVLAN = 100
)

// createNetwork makes two switches, "underlay" and "trunk", and this namespace the router on both.
// A server at internet answers each request with its source address.
func createNetwork(t *testing.T) {
	t.Helper()
	ip(t, "link set lo up",
		"address add "+internet+" dev lo",
		"link add underlay up type bridge mcast_snooping 0",
		"address add 172.18.0.1/16 dev underlay",
		"address add "+controlAddress+"/16 dev underlay",
		"link add trunk up type bridge mcast_snooping 0")
	addVLANInterface(t, "external", "trunk", externalVLAN)
	ip(t, "address add 172.17.0.1/16 dev external")

	listener, err := net.Listen("tcp", internet+":80")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		// It fails once the listener is closed.
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			source, _, _ := strings.Cut(r.RemoteAddr, ":")
			fmt.Fprintf(w, "from %s.", source)
		}))
	}()
}

func ip(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		run(t, strings.Fields("ip "+command)...)
	}
}

// addVLANInterface puts a device on one VLAN of a switch. It does the tagging itself, between
// two taps, because this machine's kernel may have no VLAN devices.
func addVLANInterface(t *testing.T, name, bridge string, id uint16) {
	t.Helper()
	const afterMACs, tagSize = 12, 4
	tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_8021Q), id)
	untagged, tagged := openTap(t, name), openTap(t, name+"-tagged")
	ip(t, "link set "+name+" up", "link set "+name+"-tagged up master "+bridge)
	go relay(untagged, tagged, func(frame []byte) []byte { return slices.Insert(frame, afterMACs, tag...) })
	go relay(tagged, untagged, func(frame []byte) []byte {
		if !bytes.HasPrefix(frame[afterMACs:], tag) {
			return nil
		}
		return slices.Delete(frame, afterMACs, afterMACs+tagSize)
	})
}

func openTap(t *testing.T, name string) *os.File {
	t.Helper()
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	must(t, netlink.LinkAdd(tap))
	t.Cleanup(func() { tap.Fds[0].Close() })
	return tap.Fds[0]
}

// relay passes frames on until from is closed. Those that edit turns into nil are dropped.
func relay(from io.Reader, to io.Writer, edit func([]byte) []byte) {
	buffer := make([]byte, 2048)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if frame := edit(buffer[:n]); frame != nil {
			_, _ = to.Write(frame) // A cable may lose a frame.
		}
	}
}
