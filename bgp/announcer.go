package bgp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
)

const (
	// labelSpeaker set to "true" gives a node neighbours of its own, as in Kube-OVN.
	labelSpeaker = "ovn.kubernetes.io/bgp"
	// labelConf names the BgpConf that lists those neighbours, in place of defaultConf.
	labelConf   = "weftnet.io/bgp-conf"
	defaultConf = "default"

	// nodeOwner announces the Subnets and pods that ask for it.
	nodeOwner = "this node"
)

// Config holds what an Announcer works with.
type Config struct {
	Kube      *kube.Client
	View      *nodeview.View
	Passwords *Passwords
	// Namespace holds the Secrets that BgpConfs name.
	Namespace, NodeName string
	// StateFile keeps the last good settings for the next agent.
	StateFile string
	// BFD is in the node's own network namespace.
	BFD *bfd.Endpoint
	Log *slog.Logger
}

// Announcement is all that one owner wants announced.
type Announcement struct {
	// Conf names the BgpConf whose neighbours are told. If it is empty the
	// node's own are, and none on a node that is not a speaker.
	Conf string
	// Own, if set, takes the place of a BgpConf. It cannot name a Secret.
	Own *kubeovnv1.BgpConfSpec
	// Routes may be empty, to hold the sessions ready.
	Routes []Route
}

func (a Announcement) neighbours(resolve func(name string) (bgpconf.Conf, error)) (bgpconf.Conf, error) {
	if a.Own == nil {
		return resolve(a.Conf)
	}
	conf, problems := bgpconf.Parse(&kubeovnv1.BgpConf{Spec: *a.Own})
	if len(problems) > 0 {
		return bgpconf.Conf{}, errors.New(problems[0].Detail())
	}
	return conf, nil
}

// Announcer joins the announcements of the agent's features. It is safe for concurrent use.
type Announcer struct {
	config    Config
	wake      kube.Trigger
	speaker   *Speaker
	confs     *confs
	annotated *annotated

	mu       sync.Mutex
	owners   map[string]Announcement
	plan     plan
	problems []string
}

// NewAnnouncer starts watches that last until ctx ends. Nothing is announced before Sync.
func NewAnnouncer(ctx context.Context, config Config) *Announcer {
	wake := kube.NewTrigger()
	config.View.Node.Notify(wake.Fire)
	config.View.NotifyModel(wake.Fire)
	config.View.Subnets.Notify(wake.Fire)
	return &Announcer{
		config: config, wake: wake, owners: make(map[string]Announcement),
		speaker:   NewSpeaker(config.Log, config.BFD, wake.Fire),
		confs:     watchConfs(ctx, config, wake.Fire),
		annotated: &annotated{config: config, wake: wake.Fire},
	}
}

// Announce replaces what owner, such as "Service/web/shop", announces. It returns at once.
func (a *Announcer) Announce(owner string, announcement Announcement) {
	announcement.Routes = slices.Clone(announcement.Routes)
	a.mu.Lock()
	defer a.mu.Unlock()
	old, known := a.owners[owner]
	sameNeighbours := old.Conf == announcement.Conf && reflect.DeepEqual(old.Own, announcement.Own)
	if !known || !sameNeighbours || !slices.Equal(old.Routes, announcement.Routes) {
		a.owners[owner] = announcement
		a.wake.Fire()
	}
}

// Withdraw forgets owner, and ends the sessions that only it needed.
func (a *Announcer) Withdraw(owner string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.owners[owner]; known {
		delete(a.owners, owner)
		a.wake.Fire()
	}
}

// Err says why no neighbour hears owner. It is nil once one of its sessions is established.
func (a *Announcer) Err(owner string) error {
	a.mu.Lock()
	plan := a.plan
	a.mu.Unlock()
	why := plan.faults[owner]
	for _, session := range a.speaker.Sessions() {
		if slices.Contains(plan.neighbours[owner], session.Neighbour) {
			if session.State == stateEstablished {
				return nil
			}
			why = cmp.Or(why, sessionError(session))
		}
	}
	return cmp.Or(why, errors.New("this node has no BGP session for it"))
}

func sessionError(session agentapi.BGPSession) error {
	return fmt.Errorf("the BGP session with %v is %s: %s", session.Neighbour, session.State, cmp.Or(session.Fault, "connecting"))
}

// Wake receives whenever Sync should be called.
func (a *Announcer) Wake() <-chan struct{} { return a.wake }

// Sync brings the sessions up to date. Call it from one goroutine, always with
// the same ctx, and also every few seconds, which is how it notices that the
// node's addresses changed. What is wrong with users' objects goes to Report.
func (a *Announcer) Sync(ctx context.Context) error {
	if !a.confs.HasSynced() {
		return errors.New("waiting for the list of BgpConf objects")
	}
	a.mu.Lock()
	owners := maps.Clone(a.owners)
	a.mu.Unlock()

	nodeConf := a.nodeConf()
	routes, problems, synced := a.annotated.routes(ctx, nodeConf != "")
	// Connecting before the pods are known, even for another owner, would tell the neighbours that their routes are gone.
	switch {
	case !synced && len(a.plan.peerings) == 0:
		return errors.New("waiting for the list of pods")
	case !synced:
		nodeConf = ""
	case nodeConf != "":
		owners[nodeOwner] = Announcement{Routes: routes}
	}
	plan := newPlan(owners, a.plan.peerings, a.confs.resolver(nodeConf))
	if err := a.confs.remember(); err != nil {
		problems = append(problems, err.Error())
	}
	for _, owner := range slices.Sorted(maps.Keys(plan.faults)) {
		problems = append(problems, fmt.Sprintf("%s: %v", owner, plan.faults[owner]))
	}
	if err := a.speaker.Apply(ctx, plan.peerings); err != nil {
		problems = append(problems, strings.Split(err.Error(), "\n")...)
	}
	a.publish(plan, problems)
	return nil
}

// nodeConf is empty unless the node is a speaker.
func (a *Announcer) nodeConf() string {
	node, found := a.config.View.OwnNode()
	if !found || node.Labels[labelSpeaker] != "true" {
		return ""
	}
	return cmp.Or(node.Labels[labelConf], defaultConf)
}

func (a *Announcer) publish(plan plan, problems []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, problem := range problems {
		if !slices.Contains(a.problems, problem) {
			a.config.Log.Warn("BGP is not as asked", "problem", problem)
		}
	}
	a.plan, a.problems = plan, problems
}

// Detach is Speaker.Detach. Sync must not be called afterwards.
func (a *Announcer) Detach(handover bool) { a.speaker.Detach(context.Background(), handover) }

// Report returns the sessions, their routes, and what is not announced.
func (a *Announcer) Report() agentapi.BGP {
	report := agentapi.BGP{Sessions: a.speaker.Sessions()}
	a.mu.Lock()
	defer a.mu.Unlock()
	report.Problems = append([]string{}, a.problems...)
	return report
}

// Health returns the first thing that is wrong, if any is.
func (a *Announcer) Health() error {
	report := a.Report()
	if len(report.Problems) > 0 {
		return errors.New(report.Problems[0])
	}
	for _, session := range report.Sessions {
		if session.State != stateEstablished {
			return sessionError(session)
		}
	}
	return nil
}

// plan is the owners' announcements, sorted by neighbour.
type plan struct {
	peerings   map[netip.Addr]Peering
	neighbours map[string][]netip.Addr // by owner
	faults     map[string]error        // by owner
}

// newPlan gives each neighbour one session. Where two BgpConfs disagree about
// it, the one in force stays. resolve may return both a usable Conf and an error.
func newPlan(owners map[string]Announcement, inForce map[netip.Addr]Peering, resolve func(name string) (bgpconf.Conf, error)) plan {
	p := plan{peerings: make(map[netip.Addr]Peering), neighbours: make(map[string][]netip.Addr), faults: make(map[string]error)}
	names := slices.Sorted(maps.Keys(owners))
	confs := make(map[string]bgpconf.Conf)
	for _, owner := range names {
		conf, err := owners[owner].neighbours(resolve)
		confs[owner] = conf
		if err != nil {
			p.faults[owner] = err
		}
		for _, neighbour := range conf.Neighbours {
			if _, chosen := p.peerings[neighbour]; !chosen || conf.Settings == inForce[neighbour].Settings {
				p.peerings[neighbour] = Peering{Settings: conf.Settings}
			}
		}
	}
	for _, owner := range names {
		for _, neighbour := range confs[owner].Neighbours {
			p.add(owner, neighbour, confs[owner].Settings, owners[owner].Routes)
		}
	}
	return p
}

func (p plan) add(owner string, neighbour netip.Addr, settings bgpconf.Settings, routes []Route) {
	peering := p.peerings[neighbour]
	if !samePeering(peering.Settings, settings) {
		p.faults[owner] = fmt.Errorf("another BgpConf gives neighbour %v other AS numbers or another password; make them agree", neighbour)
		return
	}
	for _, route := range routes {
		route.Owner = cmp.Or(route.Owner, owner)
		peering.Routes = append(peering.Routes, route)
	}
	p.peerings[neighbour] = peering
	p.neighbours[owner] = append(p.neighbours[owner], neighbour)
}
