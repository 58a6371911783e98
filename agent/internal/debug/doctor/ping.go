package doctor

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

const (
	resendInterval = 250 * time.Millisecond
	smallPacket    = 100
	icmpHeader     = 8
)

var errNoAnswer = errors.New("no answer")

// icmpFamily is what differs between ICMP and ICMPv6.
type icmpFamily struct {
	network                 string
	request, reply          icmp.Type
	header, level, discover int
}

var (
	icmp4 = icmpFamily{"ip4:1", ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply, ipv4.HeaderLen, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER}
	icmp6 = icmpFamily{
		"ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, ipv6.HeaderLen, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER,
	}
)

func familyOf(address netip.Addr) icmpFamily {
	if address.Is4() {
		return icmp4
	}
	return icmp6
}

// ping sends echo requests of size bytes, unfragmented, until one is answered or the timeout ends.
func (e *exam) ping(ctx context.Context, to netip.Addr, size int) error {
	family := familyOf(to)
	conn, err := e.dialICMP(ctx, family, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	echo := &icmp.Echo{ID: rand.N(1 << 16), Seq: rand.N(1 << 16), Data: make([]byte, max(size-family.header-icmpHeader, 0))}
	request, err := (&icmp.Message{Type: family.request, Body: echo}).Marshal(nil)
	if err != nil {
		return err
	}
	buffer := make([]byte, len(request)+ipv6.HeaderLen+smallPacket)
	for end := time.Now().Add(e.timeout); ctx.Err() == nil && time.Now().Before(end); {
		if _, err := conn.Write(request); errors.Is(err, unix.EMSGSIZE) {
			return err
		}
		if err := conn.SetReadDeadline(time.Now().Add(resendInterval)); err != nil {
			return err
		}
		if awaitEcho(conn, family, echo, buffer) {
			return nil
		}
	}
	return errNoAnswer
}

// awaitEcho reads until the deadline. Any other error reports an ICMP message, once.
func awaitEcho(conn *net.IPConn, family icmpFamily, sent *icmp.Echo, buffer []byte) bool {
	for {
		n, _, err := conn.ReadFrom(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		if message, err := icmp.ParseMessage(family.reply.Protocol(), buffer[:n]); err == nil && message.Type == family.reply {
			if echo, ok := message.Body.(*icmp.Echo); ok && echo.ID == sent.ID && echo.Seq == sent.Seq {
				return true
			}
		}
	}
}

func (e *exam) dialICMP(ctx context.Context, family icmpFamily, to netip.Addr) (conn *net.IPConn, err error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		// The constant is the same for IPv6. It forbids fragments, and disregards what the kernel has learned of the path.
		controlErr := raw.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), family.level, family.discover, unix.IP_PMTUDISC_PROBE)
		})
		return errors.Join(controlErr, err)
	}}
	err = namespaces.Do(e.Netns, func() error {
		dialled, err := dialer.DialContext(ctx, family.network, to.String())
		conn, _ = dialled.(*net.IPConn)
		return err
	})
	return conn, err
}
