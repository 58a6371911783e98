package podport

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/linux/veth"
)

// aliasPrefix carries the format's version.
const aliasPrefix = "weft/1 pod "

func aliasFor(pod types.UID, sandbox string) string { return aliasPrefix + string(pod) + " " + sandbox }

var linkName = regexp.MustCompile("^" + cniapi.HostInterfacePrefix + "[0-9a-f]{12}$")

// sandboxLink is the node's end of a sandbox's veth pair.
type sandboxLink struct {
	name  string
	index int
	pod   types.UID
	// sandbox is the path of the network namespace at the other end.
	sandbox string
}

// Del removes a sandbox's interface, if it has one. It leaves alone a later sandbox of the same pod name.
func (m *Manager) Del(ctx context.Context, request cniapi.Request) error {
	unlock, err := m.links.lock(ctx, request.HostInterface())
	if err != nil {
		return err
	}
	defer unlock()
	return m.remove(ctx, request.HostInterface())
}

// GC removes the interface of every sandbox that the runtime does not list.
func (m *Manager) GC(ctx context.Context, valid []cniapi.Attachment) error {
	links, err := m.sandboxLinks()
	errs := []error{err}
	for _, link := range links {
		if !slices.ContainsFunc(valid, func(a cniapi.Attachment) bool { return a.HostInterface() == link.name }) {
			errs = append(errs, m.ifIdle(link.name, func() error { return m.remove(ctx, link.name) }))
		}
	}
	return errors.Join(errs...)
}

// ifIdle calls do with the link's lock, unless an ADD or DEL has it.
func (m *Manager) ifIdle(link string, do func() error) error {
	unlock, _ := m.links.tryLock(link)
	if unlock == nil {
		return nil
	}
	defer unlock()
	return do()
}

// sandboxLinks lists the links that Add made, newest first.
func (m *Manager) sandboxLinks() ([]sandboxLink, error) {
	handle, err := veth.Dial(m.NodeNS)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	all, err := veth.Dump(handle.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list the node's interfaces: %w", err)
	}
	var links []sandboxLink
	for _, link := range all {
		if decoded, ours := decodeLink(link); ours {
			links = append(links, decoded)
		}
	}
	slices.SortFunc(links, func(a, b sandboxLink) int { return b.index - a.index })
	return links, nil
}

// decodeLink disowns a link whose alias is of a later format. One without an alias is the work of an interrupted Add.
func decodeLink(link netlink.Link) (decoded sandboxLink, ours bool) {
	attrs := link.Attrs()
	fields, known := strings.CutPrefix(attrs.Alias, aliasPrefix)
	uid, sandbox, _ := strings.Cut(fields, " ")
	ours = link.Type() == "veth" && linkName.MatchString(attrs.Name) && (known || attrs.Alias == "")
	return sandboxLink{name: attrs.Name, index: attrs.Index, pod: types.UID(uid), sandbox: sandbox}, ours
}

func (m *Manager) attach(ctx context.Context, port datapath.Port) error {
	unlock, err := m.ports.lock(ctx, port.Name)
	if err != nil {
		return err
	}
	defer unlock()
	return m.Datapath.Attach(ctx, port)
}

// remove deletes a link even if the switch is away; Repair then removes the port. The caller holds the link's lock.
func (m *Manager) remove(ctx context.Context, link string) error {
	ctx, cancel := context.WithTimeout(ctx, undoTimeout)
	defer cancel()
	if err := m.detach(ctx, link); err != nil {
		m.Log.Warn("leaving a port to be removed later", "interface", link, "error", err)
	}
	return veth.Delete(m.NodeNS, link)
}

// detach removes the logical port that is bound to link, if one is.
func (m *Manager) detach(ctx context.Context, link string) error {
	onLink := func(p datapath.Port) bool { return p.Interface == link }
	port, found, err := m.findPort(ctx, onLink)
	if !found {
		return err
	}
	unlock, err := m.ports.lock(ctx, port.Name)
	if err != nil {
		return err
	}
	defer unlock()
	// A later sandbox may have taken the port before the lock was ours.
	if _, found, err := m.findPort(ctx, onLink); !found {
		return err
	}
	return m.Datapath.Detach(ctx, port.Name)
}

func (m *Manager) findPort(ctx context.Context, match func(datapath.Port) bool) (datapath.Port, bool, error) {
	ports, err := m.Datapath.Ports(ctx)
	if i := slices.IndexFunc(ports, match); i >= 0 {
		return ports[i], true, nil
	}
	return datapath.Port{}, false, err
}
