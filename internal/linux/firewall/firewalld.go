package firewall

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
)

// From release 2.2 firewalld locks its table, so it has to be asked. Weft keeps two policies there,
// whose rules it sets at run time only, and puts the Service interface in the trusted zone.
// The pods' interface stays in the default zone, so they reach only the ports that are open in that.
const (
	firewalldName    = "firewalld"
	firewalldService = "org.fedoraproject.FirewallD1"
	firewalldPath    = "/org/fedoraproject/FirewallD1"
	firewalldTimeout = time.Minute

	forwardPolicy, inputPolicy = "weft-forward", "weft-input"
	// policyPriority is the last before the zones, which reject what they do not know.
	policyPriority int32 = -1
	trustedZone          = "trusted"
)

// policyEgress gives the zone that each policy's packets go to.
var policyEgress = map[string]string{forwardPolicy: "ANY", inputPolicy: "HOST"}

var systemBus = func() string { return namespaces.NodeRoot() + "/run/dbus/system_bus_socket" }

type firewalld struct{ bus *dbus.Conn }

// withFirewalld runs f on a connection whose calls fail once ctx ends.
func withFirewalld(ctx context.Context, f func(firewalld) error) error {
	ctx, cancel := context.WithTimeout(ctx, firewalldTimeout)
	defer cancel()
	bus, err := dbus.Connect("unix:path="+systemBus(), dbus.WithContext(ctx))
	if err == nil {
		defer bus.Close()
		err = f(firewalld{bus})
	}
	if err != nil {
		return fmt.Errorf("ask firewalld over D-Bus: %w", err)
	}
	return nil
}

// call does not start a firewalld that has been stopped.
func (f firewalld) call(path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	return f.bus.Object(firewalldService, path).Call(firewalldService+"."+method, dbus.FlagNoAutoStart, args...)
}

func (f firewalld) policies() (running, permanent []string, err error) {
	err = errors.Join(
		f.call(firewalldPath, "policy.getPolicies").Store(&running),
		f.call(firewalldPath+"/config", "config.getPolicyNames").Store(&permanent))
	return running, permanent, err
}

// ensurePolicies reloads firewalld on a node's first start, since only that brings a new policy into force.
func (f firewalld) ensurePolicies() error {
	running, permanent, err := f.policies()
	if err != nil || slices.Contains(running, forwardPolicy) && slices.Contains(running, inputPolicy) {
		return err
	}
	for name, egress := range policyEgress {
		if slices.Contains(permanent, name) {
			continue
		}
		settings := map[string]dbus.Variant{
			"description":   dbus.MakeVariant("Weft's agent sets this policy's rules at run time."),
			"priority":      dbus.MakeVariant(policyPriority),
			"ingress_zones": dbus.MakeVariant([]string{"ANY"}),
			"egress_zones":  dbus.MakeVariant([]string{egress}),
		}
		if err := f.call(firewalldPath+"/config", "config.addPolicy", name, settings).Err; err != nil {
			return err
		}
	}
	return f.call(firewalldPath, "reload").Err
}

func (f firewalld) richRules(policy string) (rules []string, err error) {
	var settings map[string]dbus.Variant
	if err := f.call(firewalldPath, "policy.getPolicySettings", policy).Store(&settings); err != nil {
		return nil, err
	}
	rules, _ = settings["rich_rules"].Value().([]string) // An empty list is left out.
	return slices.Sorted(slices.Values(rules)), nil
}

func (f firewalld) setRichRules(policy string, want []string) error {
	want = slices.Compact(slices.Sorted(slices.Values(want)))
	have, err := f.richRules(policy)
	if err != nil || slices.Equal(have, want) {
		return err
	}
	return f.call(firewalldPath, "policy.setPolicySettings", policy, map[string]dbus.Variant{"rich_rules": dbus.MakeVariant(want)}).Err
}

// zones returns the zone that each of Weft's interfaces belongs in. Naming the default zone
// matters, since no policy applies between two interfaces that are in it only by default.
func (f firewalld) zones() (map[string]string, error) {
	var defaultZone string
	err := f.call(firewalldPath, "getDefaultZone").Store(&defaultZone)
	return map[string]string{network.JoinInterface: defaultZone, network.ServiceInterface: trustedZone}, err
}

// bindInterfaces puts the interfaces in their zones, or takes them out. It leaves one in any other zone that an administrator has chosen.
func (f firewalld) bindInterfaces(bound bool) error {
	zones, err := f.zones()
	if err != nil {
		return err
	}
	for name, zone := range zones {
		var current string
		failure := f.call(firewalldPath, "zone.getZoneOfInterface", name).Store(&current)
		switch {
		case failure != nil:
		case bound && current == "":
			failure = f.call(firewalldPath, "zone.addInterface", zone, name).Err
		case !bound && current == zone:
			failure = f.call(firewalldPath, "zone.removeInterface", zone, name).Err
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (f firewalld) open(want state) error {
	if err := f.ensurePolicies(); err != nil {
		return err
	}
	return errors.Join(
		f.bindInterfaces(true),
		f.setRichRules(forwardPolicy, want.forwardRules()),
		f.setRichRules(inputPolicy, want.inputRules()))
}

// isOpen reports whether an agent has set the rules for forwarding.
func (f firewalld) isOpen() (bool, error) {
	running, _, err := f.policies()
	if err != nil || !slices.Contains(running, forwardPolicy) {
		return false, err
	}
	rules, err := f.richRules(forwardPolicy)
	return len(rules) > 0, err
}

func (f firewalld) hasPolicies() (bool, error) {
	_, permanent, err := f.policies()
	return slices.Contains(permanent, forwardPolicy) || slices.Contains(permanent, inputPolicy), err
}

// remove does not reload firewalld, which lists the empty policies until it next is.
func (f firewalld) remove() error {
	running, permanent, err := f.policies()
	err = errors.Join(err, f.bindInterfaces(false))
	for name := range policyEgress {
		if slices.Contains(running, name) {
			err = errors.Join(err, f.setRichRules(name, nil))
		}
		if slices.Contains(permanent, name) {
			err = errors.Join(err, f.removePolicy(name))
		}
	}
	return err
}

func (f firewalld) removePolicy(name string) error {
	var path dbus.ObjectPath
	if err := f.call(firewalldPath+"/config", "config.getPolicyByName", name).Store(&path); err != nil {
		return err
	}
	return f.call(path, "config.policy.remove").Err
}

// richRule accepts in the family of addr, or in both if that is unset. It spells the rule as firewalld lists it.
func richRule(addr netip.Addr, match string) string {
	switch {
	case addr.Is4():
		match = `family="ipv4" ` + match
	case addr.Is6():
		match = `family="ipv6" ` + match
	}
	return "rule " + match + " accept"
}

// forwardRules go by address, since a rich rule cannot name an interface.
func (s state) forwardRules() (rules []string) {
	for _, pods := range s.pods {
		rules = append(rules,
			richRule(pods.Addr(), fmt.Sprintf("source address=%q", pods)),
			richRule(pods.Addr(), fmt.Sprintf("destination address=%q", pods)))
	}
	return rules
}

func (s state) inputRules() (rules []string) {
	for _, p := range s.ports {
		match := fmt.Sprintf(`port port="%d" protocol=%q`, p.Number, p.opening().protocol)
		if p.Addr.IsValid() {
			match = fmt.Sprintf("destination address=%q %s", p.Addr, match)
		}
		if !p.Endpoint {
			rules = append(rules, richRule(p.Addr, match))
			continue
		}
		for _, pods := range s.pods {
			if pods.Addr().Is4() == p.Addr.Is4() {
				rules = append(rules, richRule(p.Addr, fmt.Sprintf("source address=%q %s", pods, match)))
			}
		}
	}
	return rules
}
