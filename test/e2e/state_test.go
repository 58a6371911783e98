package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// state counts the lines that describe all that Weft keeps: in the API server, in OVN and on
// the nodes. They leave out what two fresh starts would not share, such as UUIDs and ifindexes.
type state map[string]int

func (s state) add(source, text string) {
	for line := range strings.Lines(text) {
		s[source+": "+strings.Join(strings.Fields(line), " ")]++
	}
}

// only returns the lines from those sources.
func (s state) only(sources ...string) state {
	part := maps.Clone(s)
	maps.DeleteFunc(part, func(line string, _ int) bool {
		source, _, _ := strings.Cut(line, ":")
		return !slices.Contains(sources, source)
	})
	return part
}

// differences is nil if the states are equal.
func (s state) differences(want state) error {
	const shown = 25
	var lines []string
	either := maps.Clone(s)
	maps.Copy(either, want)
	for _, line := range slices.Sorted(maps.Keys(either)) {
		if s[line] != want[line] {
			lines = append(lines, fmt.Sprintf("%+d %s", s[line]-want[line], line))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%d lines differ:\n%s", len(lines), strings.Join(lines[:min(len(lines), shown)], "\n"))
}

func readState(c *Cluster) (state, error) {
	s := state{}
	err := errors.Join(s.addAddresses(c), s.addNorthbound(c), s.addSouthbound(c))
	for _, node := range lab.Nodes {
		err = errors.Join(err, s.addNode(c, node))
	}
	return s, err
}

// steadyState waits until what earlier tests left has gone, and two readings agree.
func steadyState(c *Cluster) (steady state) {
	c.T.Helper()
	c.Eventually("the state to settle", func() error {
		var namespaces corev1.NamespaceList
		if err := c.Client.List(c.Context(), &namespaces); err != nil {
			return err
		}
		for _, namespace := range namespaces.Items {
			if namespace.DeletionTimestamp != nil {
				return fmt.Errorf("namespace %s is being deleted", namespace.Name)
			}
		}
		before := steady
		var err error
		steady, err = readState(c)
		return errors.Join(err, steady.differences(before))
	})
	return steady
}

func awaitState(c *Cluster, want state) {
	c.T.Helper()
	c.Eventually("the state of a fresh start", func() error {
		now, err := readState(c)
		if err != nil {
			return err
		}
		return now.differences(want)
	})
}

// addAddresses also fails if two holders have one address.
func (s state) addAddresses(c *Cluster) error {
	var records kubeovnv1.IPList
	var subnets kubeovnv1.SubnetList
	err := errors.Join(c.Client.List(c.Context(), &records), c.Client.List(c.Context(), &subnets))
	holders := map[string]string{}
	for _, record := range records.Items {
		s.add("IP", fmt.Sprintln(record.Name, record.Spec.Subnet, record.Spec.IPAddress, record.Spec.MACAddress, record.Spec.NodeName))
		for address := range strings.SplitSeq(record.Spec.IPAddress, ",") {
			key := address + " of " + record.Spec.Subnet
			if holders[key] != "" {
				err = errors.Join(err, fmt.Errorf("both %s and %s have %s", holders[key], record.Name, key))
			}
			holders[key] = record.Name
		}
	}
	for _, subnet := range subnets.Items {
		s.add("Subnet", fmt.Sprintln(subnet.Name, subnet.Status.V4UsingIPs, subnet.Status.V6UsingIPs))
	}
	return err
}

var (
	uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	rowID       = regexp.MustCompile(`"weft:id"=("[^"]*"|[^,}]*)`)
	// A network that an earlier release made has another tunnel key than a new one.
	tunnelKey = regexp.MustCompile(`requested-tnl-key="\d+"`)
)

// addNorthbound writes each reference to a row as that row's weft:id.
func (s state) addNorthbound(c *Cluster) error {
	dump, err := c.Host(lab.Control).Try("ovsdb-client", "--timeout=10", "--no-leader-only", "--format=csv",
		"dump", "unix:/run/ovn/ovnnb_db.sock", "OVN_Northbound")
	if err != nil {
		return err
	}
	rows, names := map[string]map[string]string{}, map[string]string{}
	for table := range strings.SplitSeq(dump, "\n\n") {
		caption, body, _ := strings.Cut(table, "\n")
		lines, err := csv.NewReader(strings.NewReader(body)).ReadAll()
		if err != nil {
			return fmt.Errorf("read the northbound %s: %w", caption, err)
		}
		for _, cells := range lines[1:] {
			row := map[string]string{}
			for i, cell := range cells {
				row[lines[0][i]] = tunnelKey.ReplaceAllString(cell, "")
			}
			uuid := row["_uuid"]
			delete(row, "_uuid")
			if caption != "NB_Global table" {
				rows[uuid], names[uuid] = row, strings.TrimSuffix(caption, "table")+rowID.FindString(row["external_ids"])
			}
		}
	}
	for uuid, row := range rows {
		for column, cell := range row {
			references := uuidPattern.FindAllString(cell, -1)
			if len(references) == 0 || names[references[0]] == "" {
				s.add("northbound", fmt.Sprintln(names[uuid], column, cell))
				continue
			}
			for _, reference := range references {
				s.add("northbound", fmt.Sprintln(names[uuid], column, names[reference]))
			}
		}
	}
	return nil
}

func (s state) addSouthbound(c *Cluster) error {
	out, err := c.Host(lab.Control).Try("ovn-sbctl", "--timeout=10", "--no-leader-only", "show")
	chassis := ""
	for line := range strings.Lines(out) {
		if strings.HasPrefix(line, "Chassis") {
			chassis = strings.TrimSpace(line)
		}
		s.add("southbound "+chassis, line)
	}
	return err
}

// nodeReport prints a node's part of the state. Its first command fails unless the agent is well.
const nodeReport = `
weft status >/dev/null
ip -brief link | awk '{print "link", $1, ($2 == "UNKNOWN" ? "UP" : $2)}'
ip -brief address show scope global | awk '{for (i = 3; i <= NF; i++) print "address", $1, $i}'
ip -4 route; ip -6 route; ip rule; ip -6 rule
ls /run/netns | sed 's/^cni-.*/a sandbox/'
nft --stateless list ruleset
ovs-vsctl --format=csv --data=bare --no-headings --columns=external_ids list Interface | grep -o 'iface-id=[^ ]*'
cd /sys/fs/bpf/weft; ls -d */maps/*; ls links | tr -d 0-9
weft services
weft egress -o json | grep -E '"(holder|home|state)"' || true
`

var (
	// Sandboxes name their devices, and the kernel numbers them.
	devicePattern = regexp.MustCompile(`\b(wp|wo)[0-9a-f]{12}\b|@\w+`)
	// A LoadBalancer address stays with whichever node took it last.
	balancerPattern = regexp.MustCompile(`(?m)^.*(172\.18\.0\.(12[89]|1[3-9]\d|2\d\d)|fd00:172:18::[12]\w\w)(/32|/128| dev).*\n`)
)

func (s state) addNode(c *Cluster, node lab.Host) error {
	out, err := c.Host(node).Try("sh", "-ec", nodeReport)
	s.add(string(node), balancerPattern.ReplaceAllString(devicePattern.ReplaceAllString(out, "$1"), ""))
	return err
}
