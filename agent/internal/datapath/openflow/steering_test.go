package openflow

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	holderA, holderB, holderC = MAC{2, 0, 0, 0, 0, 0xa}, MAC{2, 0, 0, 0, 0, 0xb}, MAC{2, 0, 0, 0, 0, 0xc}

	redHop  = NextHop{MAC{2, 0, 0, 0, 1, 1}, netip.MustParseAddr("169.254.0.2")}
	blueHop = NextHop{MAC{2, 0, 0, 0, 1, 2}, redHop.Addr}
)

// steeredSwitch plays Open vSwitch and the clock around a Steering. The red and the blue VPC both have their next hop at holderA.
type steeredSwitch struct {
	*Steering
	t   *testing.T
	now time.Time
}

func newSteeredSwitch(t *testing.T) *steeredSwitch {
	t.Parallel()
	s := &steeredSwitch{NewSteering(), t, time.Unix(0, 0)}
	s.Apply([]Update{route(redRouter, redHop), route(blueRouter, blueHop), bound(redRouter, holderA), bound(blueRouter, holderA)})
	return s
}

func route(router uint32, hop NextHop) Update {
	return add(rule{datapath: router, setsOutput: 1, setsSource: hop.RouterMAC})
}

func bound(router uint32, mac MAC) Update {
	return reported(macBinding{neighbour: neighbour{routerPort{router, 1}, redHop.Addr}, mac: mac, priority: 100}, false, false)
}

func reported(b macBinding, override, removed bool) Update {
	return Update{
		id: fmt.Sprint(b.neighbour, b.priority), override: override, removed: removed, binding: &b,
		rule: rule{datapath: b.router, setsDestination: b.mac},
	}
}

// expect lets time pass, makes the changes that are due, and compares them with text such as "+b" or "-b". It returns what is news in them.
func (s *steeredSwitch) expect(after time.Duration, want string) (news []Update) {
	s.t.Helper()
	s.now = s.now.Add(after)
	changes, _ := s.Changes(s.now)
	var got []string
	for _, c := range changes {
		if c.rule.router != redRouter || c.rule.priority != 101 {
			s.t.Errorf("a change is for router %d, at priority %d", c.rule.router, c.rule.priority)
		}
		got = append(got, fmt.Sprintf("%s%x", map[bool]string{false: "+", true: "-"}[c.remove], c.rule.mac[5]))
		news = append(news, reported(c.rule, true, c.remove))
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the changes are %q, want %q", got, want)
	}
	news, _ = s.Apply(news)
	return news
}

func (s *steeredSwitch) expectRest() {
	s.t.Helper()
	if changes, busy := s.Changes(s.now); busy || len(changes) > 0 {
		s.t.Errorf("it is busy, with changes %v", changes)
	}
}

func TestAnOverrideLastsUntilOVNAgrees(t *testing.T) {
	s := newSteeredSwitch(t)
	if s.Move(redHop, holderA, s.now) {
		t.Error("OVN is behind before anything has moved")
	}
	s.expectRest()
	if !s.Move(redHop, holderB, s.now) {
		t.Error("OVN is not behind after a move")
	}
	first := s.expect(0, "+b")
	s.expect(RenewInterval-1, "")
	if renewal := s.expect(1, "+b"); len(first) != 1 || len(renewal) != 0 {
		t.Errorf("the flow cache hears %d updates of an override and %d of its renewal", len(first), len(renewal))
	}
	s.Apply([]Update{bound(redRouter, holderB)})
	if removal := s.expect(0, "-b"); len(removal) != 1 {
		t.Error("the flow cache does not hear of the removal")
	}
	s.expectRest()
}

func TestAMoveThatOVNLearnsFirstIsReported(t *testing.T) {
	s := newSteeredSwitch(t)
	if _, moved := s.Apply([]Update{bound(redRouter, holderB), bound(blueRouter, holderA)}); !moved[redRouter] || moved[blueRouter] {
		t.Errorf("the routers with a move are %v", moved)
	}
}

func TestAMoveThatIsNotRepeatedEnds(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Move(redHop, holderB, s.now)
	s.expect(moveLifetime-1, "+b")
	s.expect(1, "-b")
	s.expectRest()
}

func TestOVNWinsWithAHolderThatWasNeverHeard(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Move(redHop, holderB, s.now)
	s.expect(0, "+b")
	s.Apply([]Update{bound(redRouter, holderC)})
	s.expect(0, "-b")
	s.expectRest()
}

func TestOVNLosesWithAHolderThatHasHandedBack(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Move(redHop, holderB, s.now)
	s.expect(0, "+b")
	s.Move(redHop, holderA, s.now)
	s.expect(0, "-b")
	s.Apply([]Update{bound(redRouter, holderB)})
	s.expect(0, "+a")
	s.Apply([]Update{bound(redRouter, holderA)})
	s.expect(0, "-a")
	s.expectRest()
}

func TestAnOverrideReturnsWithTheSwitchsRules(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Move(redHop, holderB, s.now)
	s.expect(0, "+b")
	s.Forget()
	s.expect(RenewInterval, "")
	s.Apply([]Update{route(redRouter, redHop), bound(redRouter, holderA)})
	s.expect(0, "+b")
}

func TestAnEarlierAgentsOverrideIsRemoved(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Apply([]Update{reported(bound(redRouter, holderA).binding.override(holderB), true, false)})
	s.Move(redHop, holderA, s.now)
	s.expect(0, "-b")
}

func TestTwoRouterPortsWithOneMACAreLeftToOVN(t *testing.T) {
	s := newSteeredSwitch(t)
	s.Apply([]Update{route(blueRouter, redHop)})
	s.Move(redHop, holderB, s.now)
	s.expect(0, "")
	s.Apply([]Update{remove(route(blueRouter, redHop).rule)})
	s.expect(0, "+b")
}

func TestWhichRulesAreMACBindings(t *testing.T) {
	t.Parallel()
	const all, none = "\xff\xff\xff\xff", "\x00\x00\x00\x00"
	pair := func(n byte, payload string) string {
		return string([]byte{0x80, 1, n<<1 | byte(len(payload)/16), byte(len(payload))}) + payload
	}
	port, v4 := pair(7, none+"\x00\x00\x00\x01"+none+all), pair(0, "\xa9\xfe\x00\x02"+none+all+none)
	v6 := func(first byte) string {
		return pair(first, "\xfd\x00\x00\x00"+none) + pair(first+1, none+"\x00\x00\x00\x02")
	}
	for name, c := range map[string]struct {
		fields    string
		resubmits bool
		want      string
	}{
		"IPv4":                    {fields: v4 + port, want: "169.254.0.2"},
		"IPv6 in xxreg0":          {fields: v6(0) + port, want: "fd00::2"},
		"IPv6 in xxreg1":          {fields: v6(2) + port, want: "fd00::2"},
		"a logical flow":          {fields: v4 + port, resubmits: true},
		"no output port":          {fields: v4},
		"a part of a register":    {fields: pair(0, "\xa9\xfe\x00\x00"+none+"\xff\xff\x00\x00"+none) + port},
		"a further field matched": {fields: v4 + port + "\x80\x00\x0a\x02\x08\x00"},
	} {
		got, r := "", rule{datapath: redRouter, setsDestination: holderA, resubmits: c.resubmits}
		if b := readMACBinding(r, 100, slices.Concat(make([]byte, 4), []byte(c.fields)), nil); b != nil {
			got = b.addr.String()
		}
		if got != c.want {
			t.Errorf("%s binds %q, want %q", name, got, c.want)
		}
	}
}
