package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
)

// The maps of each format have a folder of their own, so a new
// format is filled while the old one still runs. Links have no format: they
// stay attached, and are pointed at the new programs one by one.
const (
	formatPrefix  = "flowcache-v"
	currentFormat = formatPrefix + "5"
	// The Services' maps outlast the cache's formats.
	servicesPrefix    = "services-v"
	servicesFormat    = servicesPrefix + "1"
	serviceLinkPrefix = "service-"
)

// pins is the folder of everything pinned.
type pins string

func (p pins) maps() string  { return filepath.Join(string(p), currentFormat, "maps") }
func (p pins) links() string { return filepath.Join(string(p), "links") }

func (p pins) serviceMap(name string) string {
	return filepath.Join(string(p), servicesFormat, "maps", name)
}

func (p pins) serviceLinks() []string {
	paths, _ := filepath.Glob(filepath.Join(p.links(), serviceLinkPrefix+"*")) // The pattern is well formed.
	return paths
}

func (p pins) prepare() error {
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return fmt.Errorf("%w; mount a BPF file system above it", err)
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(string(p), &stat); err != nil {
		return fmt.Errorf("inspect %s: %w", p, err)
	}
	if uint32(stat.Type) != unix.BPF_FS_MAGIC {
		return fmt.Errorf("%s is not on a BPF file system; mount one there on the node", p)
	}
	return errors.Join(os.MkdirAll(p.maps(), 0o700), os.MkdirAll(p.links(), 0o700))
}

func (p pins) load(objects *object.CacheObjects, o Options) error {
	spec, err := object.LoadCache()
	if err != nil {
		return err
	}
	spec.Maps[object.CacheMapFlows].MaxEntries = o.MaxFlows
	if err := spec.Variables[object.CacheVarServicesEnabled].Set(bit[uint8](o.Services)); err != nil {
		return err
	}
	options := &ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: p.maps()}, MapReplacements: map[string]*ebpf.Map{}}
	defer func() {
		for _, m := range options.MapReplacements {
			m.Close()
		}
	}()
	sizes := serviceMapSizes(o.MaxBackends)
	for name, m := range spec.Maps {
		switch size, ofServices := sizes[name]; {
		case ofServices && o.Services:
			opened, err := p.openServiceMap(m, size)
			if err != nil {
				return fmt.Errorf("open the map %s: %w", name, err)
			}
			options.MapReplacements[name] = opened
		case !ofServices && name != object.CacheMapWork && !strings.HasPrefix(name, "."):
			m.Pinning = ebpf.PinByName
		}
	}
	err = spec.LoadAndAssign(objects, options)
	if errors.Is(err, ebpf.ErrMapIncompatible) {
		// Within a format only the flow map's size can differ, and flows are learned again.
		if err = os.Remove(filepath.Join(p.maps(), object.CacheMapFlows)); err == nil {
			err = spec.LoadAndAssign(objects, options)
		}
	}
	if err != nil {
		return fmt.Errorf("load the BPF programs: %w", err)
	}
	return nil
}

// hook is one direction of one device.
type hook struct {
	ifindex uint32
	attach  ebpf.AttachType
	// services marks a program for the node's own Service traffic, which may share a device with the cache's.
	services bool
}

func ingress(ifindex uint32) hook { return hook{ifindex: ifindex, attach: ebpf.AttachTCXIngress} }
func egress(ifindex uint32) hook  { return hook{ifindex: ifindex, attach: ebpf.AttachTCXEgress} }

func (h hook) forServices() hook {
	h.services = true
	return h
}

func (h hook) running(program *ebpf.Program) link.TCXOptions {
	return link.TCXOptions{Interface: int(h.ifindex), Attach: h.attach, Program: program}
}

func (h hook) String() string {
	prefix := ""
	if h.services {
		prefix = serviceLinkPrefix
	}
	if h.attach == ebpf.AttachTCXIngress {
		return fmt.Sprintf("%s%d-ingress", prefix, h.ifindex)
	}
	return fmt.Sprintf("%s%d-egress", prefix, h.ifindex)
}

func (p pins) link(h hook) string { return filepath.Join(p.links(), h.String()) }

func (c *FlowCache) attach(h hook, program *ebpf.Program) error {
	if c.hooked[h] == program {
		return nil
	}
	if err := pinned.Attach(c.pins.link(h), h.running(program)); err != nil {
		return fmt.Errorf("attach a program to device %s: %w", h, err)
	}
	c.hooked[h] = program
	return nil
}

// detach takes the programs off both directions of a device.
func (c *FlowCache) detach(ifindex uint32) error {
	delete(c.hooked, ingress(ifindex))
	delete(c.hooked, egress(ifindex))
	return errors.Join(pinned.Detach(c.pins.link(ingress(ifindex))), pinned.Detach(c.pins.link(egress(ifindex))))
}

// prune removes the links and the formats that are not named in keep.
func (p pins) prune(keep map[string]bool) error {
	links, err := filepath.Glob(filepath.Join(p.links(), "*"))
	if err != nil {
		return err
	}
	formats, err := filepath.Glob(filepath.Join(string(p), formatPrefix+"*"))
	services, _ := filepath.Glob(filepath.Join(string(p), servicesPrefix+"*")) // It fails only if the one above has.
	formats = append(formats, services...)
	for _, path := range links {
		if !keep[filepath.Base(path)] {
			err = errors.Join(err, pinned.Detach(path))
		}
	}
	for _, path := range formats {
		if !keep[filepath.Base(path)] {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

// Prune removes what earlier processes left and this one has not taken over:
// ports, links and older formats. Call it after every device has been set.
func (c *FlowCache) Prune() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	for veth := range c.ports {
		if c.hooked[ingress(veth)] == nil {
			err = errors.Join(err, c.removePort(veth))
		}
	}
	keep := c.hookedNames()
	keep[currentFormat] = true
	if c.services != nil {
		keep[servicesFormat] = true
		// These carry connections until Services.SetNode takes them over.
		for _, path := range c.pins.serviceLinks() {
			keep[filepath.Base(path)] = true
		}
	}
	return errors.Join(err, c.pins.prune(keep))
}

func (c *FlowCache) hookedNames() map[string]bool {
	names := map[string]bool{}
	for h := range c.hooked {
		names[h.String()] = true
	}
	return names
}

// Unload detaches and removes everything that Load and its FlowCache pinned under pinDir.
func Unload(pinDir string) error {
	return pins(pinDir).prune(nil)
}
