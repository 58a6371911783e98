package nft

import (
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netns"
)

// Holds reports whether the chain can be read, and has a rule whose comment starts so.
func (c Chain) Holds(ns netns.NsHandle, start string) bool {
	conn, err := Open(ns, 0)
	if err != nil {
		return false
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: c.Table}
	rules, _ := conn.GetRules(table, &nftables.Chain{Table: table, Name: c.Name})
	return slices.ContainsFunc(rules, func(r *nftables.Rule) bool {
		comment, _ := userdata.GetString(r.UserData, userdata.TypeComment)
		return strings.HasPrefix(comment, start)
	})
}
