package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A kernel closes the connections of the processes that it kills, which a host without power cannot do.
func TestStopIsSilent(t *testing.T) {
	hideMachinesLab(t)
	check(t, errors.Join(createFabric(t.Context()), Outside.plug(t.Context()), Node1.plug(t.Context())))
	first := exec.Command("sleep", "60")
	var clients []net.Conn
	for _, addr := range []netip.Addr{Node1.IPv4(), Node1.IPv6()} {
		client, server := connect(t, addr)
		clients, first.ExtraFiles = append(clients, client), append(first.ExtraFiles, server)
	}
	check(t, first.Start())
	t.Cleanup(func() { _, _ = first.Process.Kill(), first.Wait() })
	for _, server := range first.ExtraFiles {
		check(t, server.Close())
	}
	l := new(Lab)
	check(t, l.adopt(Node1, first.Process.Pid))

	check(t, l.Stop(t.Context(), Node1))
	if err := first.Wait(); err == nil {
		t.Fatal("the host's first process was not killed")
	}
	for _, client := range clients {
		check(t, client.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the connection to %s heard of the power cut: %v", client.RemoteAddr(), err)
		}
	}
}

// hideMachinesLab gives the test's thread empty folders in place of those that a lab uses. They go with the thread.
func hideMachinesLab(t *testing.T) {
	if err := needRoot(); err != nil {
		t.Skip(err)
	}
	runtime.LockOSThread()
	check(t, unix.Unshare(unix.CLONE_NEWNS))
	check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	for _, dir := range []string{"/run", filepath.Dir(Dir)} {
		check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
}

// connect returns both ends of a connection from Outside to Node1.
func connect(t *testing.T, addr netip.Addr) (client net.Conn, server *os.File) {
	var listener *net.TCPListener
	check(t, Node1.Netns().Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
		return err
	}))
	defer listener.Close()
	client, err := Outside.Netns().DialContext(t.Context(), "tcp", listener.Addr().String())
	check(t, err)
	t.Cleanup(func() { client.Close() })
	accepted, err := listener.AcceptTCP()
	check(t, err)
	defer accepted.Close()
	server, err = accepted.File()
	check(t, err)
	return client, server
}
