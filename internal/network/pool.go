package network

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"go4.org/netipx"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// setName is what OVN's lexer takes after "$".
var setName = regexp.MustCompile(`^[a-zA-Z_.][a-zA-Z0-9_.]*$`)

func (r *resolver) resolvePools() {
	r.sets = r.in.ForeignSets.clone()
	for _, object := range r.in.IPPools {
		report := r.report("IPPool", object.Name)
		pool := r.parsePool(object, report)
		if pool == nil {
			continue
		}
		r.model.Pools[pool.Name] = pool
		if object.Spec.EnableAddressSet {
			r.nameAddressSet(pool, report)
		}
	}
	for _, pool := range r.model.SortedPools() {
		for _, namespace := range pool.Object.Spec.Namespaces {
			r.model.boundPools[namespace] = append(r.model.boundPools[namespace], pool)
		}
	}
}

func (r *resolver) parsePool(object *kubeovnv1.IPPool, report problem.Reporter) *Pool {
	pool := &Pool{Name: object.Name, Object: object, Subnet: cmp.Or(object.Spec.Subnet, DefaultSubnet)}
	subnet := r.model.Subnets[pool.Subnet]
	if subnet == nil {
		report.Unresolved("spec.subnet", "SubnetNotFound",
			"Subnet %q does not exist or was refused; create it or correct the name", pool.Subnet)
	}
	if len(object.Spec.IPs) == 0 {
		report.Invalid("spec.ips", "EmptyPool", "is empty; list addresses, prefixes or ranges such as 10.0.1.5..10.0.1.9")
	}
	var addresses netipx.IPSetBuilder
	for i, text := range object.Spec.IPs {
		field := fmt.Sprintf("spec.ips[%d]", i)
		entry, err := ParseRange(text)
		if err != nil {
			report.Invalid(field, "InvalidAddress", "%v", err)
			continue
		}
		if subnet == nil {
			continue
		}
		if network, ok := subnet.RangeOf(entry.From()); !ok || !network.Prefix.Contains(entry.To()) {
			report.Invalid(field, "OutsideSubnet",
				"%q is not inside %s of Subnet %q; correct or remove it", text, Join(subnet.Prefixes()), subnet.Name)
		} else if other := r.poolOverlapping(subnet.Name, entry); other != nil {
			report.Invalid(field, "PoolOverlap", "%q overlaps IPPool %q; give each address to one pool", text, other.Name)
		} else {
			addresses.AddRange(entry)
		}
	}
	if subnet == nil {
		return nil
	}
	pool.Addresses = Build(&addresses)
	return pool
}

func (r *resolver) poolOverlapping(subnet string, entry netipx.IPRange) *Pool {
	for _, object := range r.in.IPPools {
		if other := r.model.Pools[object.Name]; other != nil && other.Subnet == subnet && other.Addresses.OverlapsRange(entry) {
			return other
		}
	}
	return nil
}

func (r *resolver) nameAddressSet(pool *Pool, report problem.Reporter) {
	const field = "spec.enableAddressSet"
	name := strings.ReplaceAll(pool.Name, "-", ".")
	members := Strings(pool.Addresses.Prefixes())
	ranges := pool.Addresses.Ranges()
	_, taken := r.sets.Addresses[name]
	switch {
	case !setName.MatchString(name):
		report.Invalid(field, "InvalidSetName", "a match cannot name the set %q; start the pool's name with a letter", name)
	case taken:
		report.Invalid(field, "SetNameInUse", "address set %q already exists; rename the pool", name)
	case len(ranges) > 0 && !SameFamily(ranges[0].From(), ranges[len(ranges)-1].From()):
		report.Invalid(field, "MixedFamilies", "an address set holds one family; use one pool for IPv4 and one for IPv6")
	default:
		pool.AddressSet = name
		r.sets.Addresses[name] = members
	}
}
