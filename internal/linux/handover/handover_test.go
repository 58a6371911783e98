package handover

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func join(t *testing.T, path string) *Role {
	r := Join(t.Context(), path, slog.New(slog.NewTextHandler(t.Output(), nil)))
	t.Cleanup(r.Release)
	return r
}

func takeOver(t *testing.T, r *Role) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := r.TakeOver(ctx); err != nil {
		t.Fatal(err)
	}
}

// stepDown plays the old process: when asked, it closes its sockets and releases the role.
func stepDown(r *Role, sockets ...io.Closer) {
	<-r.Superseded()
	for _, socket := range sockets {
		socket.Close()
	}
	r.Release()
}

func loopback() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

func notInherited[S any]() (none S, err error) {
	return none, errors.New("the socket was not inherited")
}

func TestQueuedConnectionsAndDatagramsReachTheSuccessor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	old := join(t, path)
	takeOver(t, old)
	tcp := must(old.Listen("tcp", loopback))
	udp := must(old.ListenPacket("udp", func() (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") }))
	next := join(t, path)
	local := must(old.ListenUnix(path + ".sock")) // Opened after Join, so it comes with TakeOver.
	for _, addr := range []net.Addr{tcp.Addr(), udp.LocalAddr(), local.Addr()} {
		client := must(net.Dial(addr.Network(), addr.String()))
		must(client.Write([]byte("queued")))
		client.Close()
	}
	go stepDown(old, tcp, udp, local)
	takeOver(t, next)

	for _, listener := range []net.Listener{must(next.Listen("tcp", notInherited)), must(next.ListenUnix(path + ".sock"))} {
		defer time.AfterFunc(time.Minute, func() { listener.Close() }).Stop()
		if got := string(must(io.ReadAll(must(listener.Accept())))); got != "queued" {
			t.Errorf("%s delivered %q", listener.Addr(), got)
		}
	}
	buffer := make([]byte, 16)
	if n, _, err := must(next.ListenPacket("udp", notInherited)).ReadFrom(buffer); string(buffer[:n]) != "queued" {
		t.Errorf("UDP delivered %q, %v", buffer[:n], err)
	}
	if mode := must(os.Stat(path + ".sock")).Mode().Perm(); mode != 0o600 {
		t.Errorf("the socket file has mode %o", mode)
	}
}

func TestJoinDoesNotDisturbTheHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	old := join(t, path)
	takeOver(t, old)
	if must(join(t, path).TryTakeOver()) {
		t.Error("two processes hold the role")
	}
	select {
	case <-old.Superseded():
		t.Error("the holder was asked to step down")
	default:
	}
}

func TestClosedAndUnusedSocketsDoNotLinger(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	old := join(t, path)
	takeOver(t, old)
	unwanted := must(old.Listen("unwanted", loopback))
	must(old.Listen("closed", loopback)).Close()
	go stepDown(old, unwanted)
	next := join(t, path)
	takeOver(t, next)
	if next.Take("closed") != nil {
		t.Error("a closed socket was inherited")
	}
	next.CloseUnused()
	if _, err := net.Dial("tcp", unwanted.Addr().String()); err == nil {
		t.Error("an unused socket still accepts connections")
	}
}

func TestTheOldProcessResumesOnlyWhenItsSuccessorHasLeft(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "r")
	old, next := join(t, path), join(t, path)
	takeOver(t, old)
	go stepDown(old)
	takeOver(t, next)
	ctx, cancel := context.WithTimeout(t.Context(), vacancyDelay+time.Second)
	defer cancel()
	if err := old.WaitVacant(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("WaitVacant with the role held = %v", err)
	}
	next.Release()
	if err := old.WaitVacant(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestACrashedHoldersLockIsFree(t *testing.T) {
	const pathVariable = "HANDOVER_TEST_HOLD"
	if path := os.Getenv(pathVariable); path != "" {
		takeOver(t, join(t, path))
		fmt.Println("holding")
		must(io.ReadAll(os.Stdin))
		return
	}
	path := filepath.Join(t.TempDir(), "r")
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = append(os.Environ(), pathVariable+"="+path)
	defer must(holder.StdinPipe()).Close()
	output := bufio.NewReader(must(holder.StdoutPipe()))
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	must(output.ReadString('\n'))
	next := join(t, path)
	if must(next.TryTakeOver()) {
		t.Fatal("two processes hold the role")
	}
	if err := holder.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = holder.Wait() // It reports the signal.
	if !must(next.TryTakeOver()) {
		t.Error("the dead holder's lock is still taken")
	}
}
