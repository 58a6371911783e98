package datapath

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/bench"
)

const (
	fewServices, manyServices = 10, 10_000
	// Many short rounds spread the machine's other work evenly over both sizes.
	benchRounds, benchCalls = 201, 25
	benchChanges            = 11

	benchNamespace = "bench"
	benchBackend   = "10.0.1.20"
	// The backend answers on firstPort and the next, each with its own offset.
	firstPort = 8080
)

// serviceBench is a client and a backend on one node, with count Services that lead to the backend.
type serviceBench struct {
	count           int
	client, backend *nstest.Host
	// gap is the pause before each change.
	gap time.Duration
	// change delivers a new EndpointSlice.
	change func(service int, slice *discoveryv1.EndpointSlice)
}

// TestBenchServices takes WEFT_BENCH_SERVICES in place of manyServices, for a quick look.
func TestBenchServices(t *testing.T) {
	bench.Select(t, "services")
	if out, err := exec.Command("../../../hack/tools.sh", "service-bench").CombinedOutput(); err != nil {
		t.Fatalf("install the peers: %v\n%s", err, out)
	}
	many := manyServices
	if count, err := strconv.Atoi(os.Getenv("WEFT_BENCH_SERVICES")); err == nil {
		many = count
	}
	for _, system := range []struct {
		name, figure string
		start        func(t *testing.T, count int) *serviceBench
	}{
		{"bpf", "service_", benchBPF},
		{"ovn", "service_ovn_", benchOVN},
		{"kube-proxy", "service_kube_proxy_", benchKubeProxy},
	} {
		t.Run(system.name, func(t *testing.T) {
			small, large := system.start(t, fewServices), system.start(t, many)
			small.serve(t)
			large.serve(t)
			var wall, wallGrowth, cpu, cpuGrowth []float64
			for range benchRounds {
				smallWall, smallCPU := small.round(t)
				largeWall, largeCPU := large.round(t)
				wall, wallGrowth = append(wall, largeWall), append(wallGrowth, largeWall/smallWall)
				cpu, cpuGrowth = append(cpu, largeCPU), append(cpuGrowth, largeCPU/smallCPU)
			}
			bench.Record(t, system.figure+"connect_us", bench.Median(wall))
			bench.Record(t, system.figure+"cost_growth", bench.Median(wallGrowth))
			bench.Record(t, system.figure+"client_cpu_us", bench.Median(cpu))
			bench.Record(t, system.figure+"client_cpu_growth", bench.Median(cpuGrowth))
			bench.Record(t, system.figure+"change_ms_10", small.timeChanges(t))
			bench.Record(t, system.figure+"change_ms", large.timeChanges(t))
		})
	}
}

func benchClusterIP(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 96, byte(1 + i/250), byte(1 + i%250)})
}

func benchService(i int) *corev1.Service {
	ip := benchClusterIP(i).String()
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: benchNamespace, Name: fmt.Sprint("s", i)},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeClusterIP, ClusterIP: ip, ClusterIPs: []string{ip}, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			Ports: []corev1.ServicePort{{Port: 80, Protocol: corev1.ProtocolTCP}},
		},
	}
}

func benchSlice(i int, offset byte) *discoveryv1.EndpointSlice {
	name := fmt.Sprint("s", i)
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: benchNamespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{benchBackend}}},
		Ports: []discoveryv1.EndpointPort{{Name: new(""), Protocol: new(corev1.ProtocolTCP), Port: new(firstPort + int32(offset))}},
	}
}

// serve starts the backend, and waits until the Services work.
func (b *serviceBench) serve(t *testing.T) {
	for offset := range byte(2) {
		listener := listenIn(t, b.backend, fmt.Sprint(":", firstPort+int(offset)))
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_, _ = conn.Write([]byte{offset}) // The client reports a failure.
				conn.Close()
			}
		}()
	}
	must(t, namespaces.Do(b.client.NS, func() error {
		return errors.Join(awaitOffset(0, 0, 10*time.Minute), awaitOffset(b.count-1, 0, 10*time.Minute))
	}))
	b.round(t)
}

func listenIn(t *testing.T, host *nstest.Host, address string) (listener net.Listener) {
	must(t, namespaces.Do(host.NS, func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// callService connects, reads the backend's offset, and resets. It blocks, so that the thread's CPU time is the call's.
func callService(i int, timeout time.Duration) (offset byte, err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	limit := unix.NsecToTimeval(timeout.Nanoseconds())
	if err := errors.Join(
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &limit), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit),
	); err != nil {
		return 0, err
	}
	// After a signal the kernel goes on connecting, and the read waits for that.
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: benchClusterIP(i).As4(), Port: 80}); err != nil && !errors.Is(err, unix.EINTR) {
		return 0, err
	}
	for reply := make([]byte, 1); ; {
		if n, err := unix.Read(fd, reply); n == 1 {
			return reply[0], nil
		} else if !errors.Is(err, unix.EINTR) {
			return 0, errors.Join(errors.New("no reply"), err)
		}
	}
}

func awaitOffset(i int, want byte, limit time.Duration) error {
	for started := time.Now(); ; time.Sleep(500 * time.Microsecond) {
		got, err := callService(i, time.Second)
		if err == nil && got == want {
			return nil
		} else if time.Since(started) > limit {
			return errors.Join(fmt.Errorf("Service %d does not lead to port %d", i, firstPort+int(want)), err)
		}
	}
}

func threadCPU() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// round calls Services at random, and returns a call's median time and client CPU, in microseconds.
func (b *serviceBench) round(t *testing.T) (wall, cpu float64) {
	var walls, cpus []float64
	must(t, namespaces.Do(b.client.NS, func() error {
		for range benchCalls {
			i, started, used := rand.IntN(b.count), time.Now(), threadCPU()
			if _, err := callService(i, patience); err != nil {
				return fmt.Errorf("call Service %d of %d: %w", i, b.count, err)
			}
			walls, cpus = append(walls, time.Since(started).Seconds()*1e6), append(cpus, (threadCPU()-used).Seconds()*1e6)
		}
		return nil
	}))
	return bench.Median(walls), bench.Median(cpus)
}

// timeChanges returns the median milliseconds from a change of endpoint until a new connection reaches it.
func (b *serviceBench) timeChanges(t *testing.T) float64 {
	var took []float64
	for n := range benchChanges {
		time.Sleep(b.gap)
		i, offset := b.count/2, byte(1-n%2)
		slice, started := benchSlice(i, offset), time.Now()
		b.change(i, slice)
		must(t, namespaces.Do(b.client.NS, func() error { return awaitOffset(i, offset, patience) }))
		took = append(took, time.Since(started).Seconds()*1e3)
	}
	return bench.Median(took)
}
