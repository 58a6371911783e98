package pinned

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/pin"
)

// Owner is a set of programs. Each may have one program on each direction of a device.
type Owner uint8

// The mesh's programs run ahead of the others. Filters' handles hold these numbers.
const (
	Cache Owner = iota
	Services
	Mesh
)

// Hook is an owner's place on one direction of one device.
type Hook struct {
	Owner   Owner
	Ifindex uint32
	Egress  bool
}

const servicesPrefix = "service-"

// String returns the name of the hook's pin.
func (h Hook) String() string {
	name := strconv.Itoa(int(h.Ifindex))
	switch h.Owner {
	case Mesh:
		return name
	case Services:
		name = servicesPrefix + name
	case Cache:
	}
	if h.Egress {
		return name + "-egress"
	}
	return name + "-ingress"
}

func parseHook(name string) (Hook, bool) {
	rest, ofServices := strings.CutPrefix(name, servicesPrefix)
	number, direction, _ := strings.Cut(rest, "-")
	ifindex, err := strconv.ParseUint(number, 10, 32)
	h := Hook{Ifindex: uint32(ifindex), Egress: direction == "egress"}
	if ofServices {
		h.Owner = Services
	} else if direction == "" {
		h.Owner = Mesh
	}
	return h, err == nil && h.String() == name
}

// Mechanism is a way to keep a program on a hook, with a pin as its record.
type Mechanism interface {
	fmt.Stringer
	// attach replaces a program that is there already without missing a packet.
	attach(path string, h Hook, program *ebpf.Program) error
	runs(path string, h Hook, program ebpf.ProgramID) bool
}

// BestMechanism returns TCX if the kernel has it, and otherwise Clsact. Asking changes nothing.
func BestMechanism() Mechanism {
	const loopback = 1
	if _, err := link.QueryPrograms(link.QueryOptions{Target: loopback, Attach: ebpf.AttachTCXIngress}); err != nil {
		return Clsact{}
	}
	return TCX{}
}

// Links is a folder with a pin for each attached program. Its callers must be in the devices' network namespace.
type Links struct {
	Dir       string
	Mechanism Mechanism
}

// Path returns where a hook's pin is.
func (l Links) Path(h Hook) string { return filepath.Join(l.Dir, h.String()) }

// Attach runs a program on a hook until Detach, whatever becomes of this process.
func (l Links) Attach(h Hook, program *ebpf.Program) error {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	return l.Mechanism.attach(l.Path(h), h, program)
}

// Detach undoes Attach, whichever mechanism that used.
func (l Links) Detach(h Hook) error {
	object, err := pin.Load(l.Path(h), nil)
	if errors.Is(err, fs.ErrNotExist) {
		// Unlike a link, a filter outlives its pin.
		if l.Mechanism == (Clsact{}) {
			return removeFilter(h)
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("detach the program %s: %w", h, err)
	}
	defer object.Close()
	if attached, isLink := object.(link.Link); isLink {
		err = attached.Detach() // The kernel releases a link that is merely unpinned only some time later.
	} else {
		err = removeFilter(h)
	}
	if err != nil {
		return fmt.Errorf("detach the program %s: %w", h, err)
	}
	return os.Remove(l.Path(h))
}

// Prune detaches the programs for which keep is false.
func (l Links) Prune(keep func(Hook) bool) error {
	entries, err := os.ReadDir(l.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if h, ok := parseHook(entry.Name()); ok && !keep(h) {
			err = errors.Join(err, l.Detach(h))
		}
	}
	return err
}
