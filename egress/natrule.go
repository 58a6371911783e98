package egress

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Limits of one external port or VpcNatGateway. Those on prefixes and forwards count each family.
const (
	// A connection's first packet is matched against each prefix in turn.
	maxSnatPrefixes = 256
	// Each address is renewed every second, and announced in a failover.
	maxEIPs = 256
	// The plan must fit in a ConfigMap.
	maxForwards = 1024
	// Each number of targets costs the replica a rule.
	maxSharers = 16
)

// ruleUse is what a rule does with its address, in the words of the addresses' statuses.
type ruleUse string

const (
	useFIP  ruleUse = "fip"
	useDNAT ruleUse = "dnat"
	useSNAT ruleUse = "snat"
)

// natRule is a checked rule, of an external port or of a VpcNatGateway.
type natRule struct {
	checked
	use ruleUse
	// eip names the address, as eipField does in the spec.
	eip, eipField string
	vpc           string
	// inside are the sources of useSNAT, or else single addresses. insideField says where they come from.
	inside      []netip.Prefix
	insideField string
	// These are for useDNAT.
	protocol                   plan.Protocol
	externalPort, internalPort uint16
	shared                     bool
	// gateway is set once the rule is in its plan, at addrs.
	gateway *gateway
	addrs   []netip.Addr
	// rivalry warns of what takes the rule's replies another way.
	rivalry problem.List
}

// ruleOf keeps a rule's object with its type, for the status.
type ruleOf[T kube.Object] struct {
	*natRule
	typed T
}

// checkRules reads the objects of one kind, and adds them to all.
func checkRules[T kube.Object](all *[]*natRule, kind string, use ruleUse, objects []T, read func(*natRule, T)) (rules []ruleOf[T]) {
	for _, object := range oldestFirst(objects) {
		n := &natRule{checked: checked{kind: kind, object: object}, use: use}
		read(n, object)
		rules, *all = append(rules, ruleOf[T]{n, object}), append(*all, n)
	}
	slices.SortStableFunc(*all, func(a, b *natRule) int { return objectmeta.OldestFirst(a.object, b.object) })
	return rules
}

func (n *natRule) readPorts(ports kubeovnv1.DnatPorts) {
	switch strings.ToLower(ports.Protocol) {
	case "", "tcp":
		n.protocol = plan.TCP
	case "udp":
		n.protocol = plan.UDP
	default:
		n.report().Invalid("spec.protocol", "InvalidProtocol", "%q is unknown; use tcp or udp", ports.Protocol)
	}
	port := func(field, text string) uint16 {
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil || number == 0 {
			n.report().Invalid(field, "InvalidPort", "%q is not a port; give one number from 1 to 65535", text)
		}
		return uint16(number)
	}
	n.externalPort, n.internalPort = port("spec.externalPort", ports.ExternalPort), port("spec.internalPort", ports.InternalPort)
}

// natTable collects one gateway's rules, oldest first.
type natTable struct {
	plan.Inbound
	// floating are the outward halves of the rules of useFIP. They outrank snat.
	floating, snat []plan.Translation
	// eips holds the names of the addresses, and entrances the rules at each.
	eips      map[string]bool
	entrances map[plan.Entrance][]*natRule
	// senders are those whose way back leads to this gateway, and portless the targets whose packets without a port do.
	senders  []sender
	portless []netip.Addr
}

func newNATTable() *natTable {
	return &natTable{eips: map[string]bool{}, entrances: map[plan.Entrance][]*natRule{}}
}

func translates(translations []plan.Translation, source netip.Prefix) bool {
	return slices.ContainsFunc(translations, func(t plan.Translation) bool { return t.Source == source })
}

// translations come narrowest first.
func (t *natTable) translations() []plan.Translation {
	outranked := func(rule plan.Translation) bool { return translates(t.floating, rule.Source) }
	all := slices.Concat(t.floating, slices.DeleteFunc(slices.Clone(t.snat), outranked))
	slices.SortStableFunc(all, func(a, b plan.Translation) int { return cmp.Compare(b.Source.Bits(), a.Source.Bits()) })
	return all
}

// hasRoomFor reports whether the gateway has an address already, or can take another.
func (t *natTable) hasRoomFor(name, field string, report problem.Reporter) bool {
	if t.eips[name] || len(t.eips) < maxEIPs {
		return true
	}
	report.Invalid(field, "TooManyAddresses",
		"a gateway or an external port has at most %d addresses; share one among several rules, or use another gateway", maxEIPs)
	return false
}

// addTo puts the rule in force at addrs, or says why not.
func (n *natRule) addTo(g *gateway, addrs []netip.Addr) bool {
	var pairs []plan.Translation
	for _, prefix := range n.inside {
		if addr := ipnet.FirstOfFamily(addrs, prefix.Addr()); addr.IsValid() {
			pairs = append(pairs, plan.Translation{Source: prefix, To: addr})
		}
	}
	switch {
	case len(pairs) == 0:
		n.report().Invalid(n.eipField, "FamilyNotServed", "has no address in the family of %s; use another", network.Join(n.inside))
	case !g.nat.hasRoomFor(n.eip, n.eipField, n.report()):
	case n.use == useSNAT:
		n.addSources(g.nat, pairs)
	default:
		n.addForwards(g, pairs)
	}
	if n.failed() {
		return false
	}
	n.gateway, n.addrs, g.nat.eips[n.eip] = g, addrs, true
	return true
}

func (n *natRule) addSources(t *natTable, pairs []plan.Translation) {
	if len(t.snat)+len(pairs) > maxSnatPrefixes {
		n.report().Invalid("spec", "TooManyRules",
			"a gateway or an external port translates at most %d prefixes; merge rules", maxSnatPrefixes)
		return
	}
	for _, pair := range pairs {
		if translates(t.snat, pair.Source) {
			n.report().Invalid("spec", "SourceConflict", "an older %s translates %s; remove one of the two", n.kind, pair.Source)
			return
		}
	}
	t.snat = append(t.snat, pairs...)
}

func (n *natRule) addForwards(g *gateway, pairs []plan.Translation) {
	t := g.nat
	var forwards []plan.Forward
	for _, pair := range pairs {
		entrance, target := plan.Entrance{Public: pair.To, Protocol: n.protocol, Port: n.externalPort}, pair.Source.Addr()
		forwards = append(forwards, plan.Forward{Entrance: entrance, To: target, ToPort: n.internalPort, Rule: n.ref().String()})
		if !n.mayReach(g.vpc, target) || !n.mayJoin(t.entrances[entrance]) {
			return
		}
	}
	if len(t.Forwards)+len(forwards) > maxForwards {
		n.report().Invalid("spec", "TooManyRules",
			"a gateway or an external port has at most %d forwards; use a floating address, or another gateway", maxForwards)
		return
	}
	t.Forwards = append(t.Forwards, forwards...)
	for i, pair := range pairs {
		t.entrances[forwards[i].Entrance] = append(t.entrances[forwards[i].Entrance], n)
		// A pod with several floating addresses is reached at each, and leaves from the oldest.
		if n.use == useFIP && !translates(t.floating, pair.Source) {
			t.floating = append(t.floating, pair)
		}
	}
}

// mayReach keeps the outside from the nodes, and from addresses that the router would send out again.
func (n *natRule) mayReach(vpc *network.Vpc, target netip.Addr) bool {
	for _, subnet := range vpc.Subnets {
		if _, inside := subnet.RangeOf(target); inside && subnet.Name != network.JoinSubnet {
			checkHostAddress(subnet, target, n.insideField, n.report())
			return !n.failed()
		}
	}
	n.report().Unresolved(n.insideField, "TargetOutsideVpc",
		"%s is in no pod Subnet of Vpc %q; correct the address, or create that Subnet", target, vpc.Name)
	return false
}

// mayJoin judges the older rules at one of the rule's entrances.
func (n *natRule) mayJoin(older []*natRule) bool {
	switch {
	case len(older) == 0:
	case n.use == useFIP:
		n.report().Invalid(n.eipField, "AddressInUse", "the older %s has the whole of %q; use another address", older[0].ref(), n.eip)
	case !n.shared || !older[0].shared:
		n.report().Invalid("spec.externalPort", "PortInUse",
			"the older %s forwards %s port %d of %q; choose another port or address", older[0].ref(), n.protocol, n.externalPort, n.eip)
	case len(older) >= maxSharers:
		n.report().Invalid("spec.type", "TooManyRules", "at most %d rules share a port; remove one", maxSharers)
	}
	return !n.failed()
}

// outcome is what the statuses of all NAT kinds have in common.
type outcome struct {
	problems   problem.List
	conditions []kubeovnv1.Condition
	ready      bool
}

func (o *outcome) conclude(want, current []kubeovnv1.Condition, object metav1.Object, now metav1.Time) {
	o.conditions, o.ready = kube.StampConditions(current, want, object.GetGeneration(), now), want[0].Status == metav1.ConditionTrue
}

func (n *natRule) allProblems() problem.List { return slices.Concat(n.problems, n.rivalry) }

func (r *Round) ruleOutcome(n *natRule, current []kubeovnv1.Condition, now metav1.Time) (o outcome) {
	waiting := "waiting for the address in " + n.eipField
	if n.gateway != nil {
		waiting = r.awaited(n.gateway, n.object, current)
	}
	o.problems = n.allProblems()
	o.conclude(readyUnless(o.problems, waiting), current, n.object, now)
	return o
}

// awaited says what keeps g from serving an object, or is empty. One that was served stays so while
// g takes up a change to another, or each new rule would rewrite the status of every older one twice.
func (r *Round) awaited(g *gateway, object metav1.Object, current []kubeovnv1.Condition) string {
	served := slices.ContainsFunc(current, func(c kubeovnv1.Condition) bool {
		return c.Type == kube.ConditionReady && c.Status == metav1.ConditionTrue && c.ObservedGeneration == object.GetGeneration()
	})
	d := r.after[g.storeName()]
	ready := r.readiness(g, d)
	if ready.Status == metav1.ConditionTrue || served && ready.Reason == "Processing" && len(heldEgressIPs(d)) > 0 {
		return ""
	}
	if g.link != nil {
		return "waiting for the Vpc's external port; see the Vpc's conditions"
	}
	return "waiting for " + g.ref().String() + "; see its conditions"
}

// judgeRules has edit write each rule's status into a copy of its object.
func judgeRules[T interface {
	kube.Object
	DeepCopy() T
}](rules []ruleOf[T], edit func(n *natRule, edited T)) (verdicts []Verdict[T]) {
	for _, rule := range rules {
		edited := rule.typed.DeepCopy()
		edit(rule.natRule, edited)
		verdicts = append(verdicts, Verdict[T]{rule.typed, edited, rule.allProblems()})
	}
	return verdicts
}

// describePorts is empty until the rule is in its plan.
func (n *natRule) describePorts() kubeovnv1.DnatPorts {
	if n.gateway == nil {
		return kubeovnv1.DnatPorts{}
	}
	return kubeovnv1.DnatPorts{
		Protocol: n.protocol.String(), ExternalPort: strconv.Itoa(int(n.externalPort)), InternalPort: strconv.Itoa(int(n.internalPort)),
	}
}
