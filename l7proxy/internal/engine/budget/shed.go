package budget

import (
	"cmp"
	"slices"
	"time"
)

const (
	// refuseFor is how long a client that was shed while busy gets no more memory under pressure.
	refuseFor = time.Second
	// A client that holds over one part in outstanding of its Tenant's memory goes before the others' idle connections.
	outstanding = 8
)

type payer struct {
	tenant *Tenant
	client Client
}

// refusals spare the proxy the work of starting requests that it would shed again.
type refusals struct {
	payers map[payer]bool
	until  time.Duration
}

func (r *refusals) has(tenant *Tenant, client Client) bool {
	return r != nil && r.payers[payer{tenant, client}] && now() < r.until
}

// candidate is an Account as it stood at one moment.
type candidate struct {
	standing
	account *Account
	chosen  bool
}

// relieve sheds if too much is held, and reports whether asker was spared.
func (b *Budget) relieve(asker *Account) bool {
	if b.used.Load() <= b.mark(shedAbove) {
		return true
	}
	// Nobody waits for another's choice while there is room.
	if !b.shedding.TryLock() {
		if b.used.Load() <= b.Limit() {
			return true
		}
		b.shedding.Lock()
	}
	if b.used.Load() > b.mark(shedAbove) {
		b.shedAndUnlock(func(held int64) int64 { return held + b.lent.Load() - b.mark(shedDownTo) })
	} else {
		b.shedding.Unlock()
	}
	return asker.change(0, 0)
}

// MakeRoom sheds about a sixty-fourth of what is held, for when something other than memory has run out.
func (b *Budget) MakeRoom() {
	if b.dying.Load() <= b.used.Load()/128 && b.shedding.TryLock() {
		b.shedAndUnlock(func(held int64) int64 { return held/64 + 1 })
	}
}

// shedAndUnlock spares its caller, who may be a bystander, a long choice while there is room.
func (b *Budget) shedAndUnlock(need func(held int64) int64) {
	accounts := 0
	for i := range b.shards {
		accounts += b.shards[i].len()
	}
	run := func() {
		defer b.shedding.Unlock()
		b.shed(accounts, need)
	}
	if accounts > stepsPerTurn && b.used.Load() <= b.Limit() {
		go run()
	} else {
		run()
	}
}

// shed needs b.shedding. It reads every Account, so its callers have it free much at once.
// need goes by what the Accounts held when they were read, or bystanders would make up for one that has closed meanwhile.
func (b *Budget) shed(accounts int, need func(held int64) int64) {
	all := make([]candidate, 0, accounts+accounts/16)
	var held int64
	for i := range b.shards {
		for a := range b.shards[i].each {
			a.mu.Lock()
			if !a.shed.Load() && a.held > 0 {
				all = append(all, candidate{standing: a.standing, account: a})
				held += a.held
			}
			a.mu.Unlock()
		}
		if accounts > stepsPerTurn {
			relief.yield(struct{}{})
		}
	}
	candidates := make([]*candidate, len(all))
	for i := range all {
		candidates[i] = &all[i]
	}
	choose(candidates, need(held))

	refused := &refusals{payers: map[payer]bool{}, until: now() + refuseFor}
	victims := slices.DeleteFunc(candidates, func(c *candidate) bool { return !c.chosen || !c.condemn() })
	for _, c := range victims {
		if c.activity != Idle {
			refused.payers[payer{c.tenant, c.client}] = true
		}
	}
	b.refused.Store(refused)
	// Whoever asked for memory may hold a lock that a Holder needs.
	go func() {
		for few := range slices.Chunk(victims, 4) {
			for _, c := range few {
				c.holder.Shed(c.activity == Idle)
			}
			relief.yield(struct{}{})
		}
	}()
}

// condemn marks the Account as shed, unless it has gone on to something else since it was read.
func (c *candidate) condemn() bool {
	a := c.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.open || a.tenant != c.tenant || a.client != c.client || a.activity > c.activity {
		return false
	}
	c.standing = a.standing
	a.add(-c.held)
	a.shed.Store(true)
	a.add(c.held)
	switch {
	case a.tenant == nil:
	case a.activity == Idle:
		a.tenant.ShedIdle.Add(1)
	default:
		a.tenant.ShedBusy.Add(1)
	}
	return true
}

// choose marks candidates that together hold need. A client that outweighs every Tenant, by spreading over several, goes first.
func choose(all []*candidate, need int64) {
	tenants, clients := byTenant(all), byClient(all)
	// The zero Client stands for all of them, in what they share.
	clients = slices.DeleteFunc(clients, func(g group) bool { return g.members[0].client == Client{} })
	if len(clients) > 0 && clients[0].held > tenants[0].held {
		need -= level(clients[:1], need, tenants[0].held, func(g group, need int64) int64 {
			return level(byTenant(g.members), need, 0, group.chooseInOrder)
		})
		tenants = byTenant(all)
	}
	level(tenants, need, 0, group.chooseClients)
}

// group is the candidates of one Tenant or one client that are not yet chosen.
type group struct {
	members []*candidate
	held    int64
}

func byTenant(all []*candidate) []group {
	return groupBy(all, func(c *candidate) *Tenant { return c.tenant })
}

func byClient(all []*candidate) []group {
	return groupBy(all, func(c *candidate) Client { return c.client })
}

// groupBy returns the heaviest group first.
func groupBy[K comparable](all []*candidate, key func(*candidate) K) (groups []group) {
	positions := map[K]int{}
	var steps scan
	for _, c := range all {
		steps.step()
		if c.chosen {
			continue
		}
		at, known := positions[key(c)]
		if !known {
			at, positions[key(c)] = len(groups), len(groups)
			groups = append(groups, group{})
		}
		groups[at].members = append(groups[at].members, c)
		groups[at].held += c.held
	}
	slices.SortFunc(groups, func(a, b group) int { return cmp.Compare(b.held, a.held) })
	return groups
}

// level frees need by cutting the heaviest groups down to one height, but not below floor. It returns what cut has freed.
func level(groups []group, need, floor int64, cut func(g group, need int64) int64) (freed int64) {
	var sum, height int64
	for i, g := range groups {
		sum += g.held
		height = (sum - need) / int64(i+1)
		if i+1 == len(groups) || height >= groups[i+1].held {
			break
		}
	}
	height = max(height, floor)
	for _, g := range groups {
		if freed >= need || g.held <= height {
			break
		}
		freed += cut(g, min(g.held-height, need-freed))
	}
	return freed
}

// chooseClients frees need from one Tenant: its outstanding clients, then whatever is idle, then its heaviest clients.
func (g group) chooseClients(need int64) (freed int64) {
	freed = level(byClient(g.members), need, g.held/outstanding, group.chooseInOrder)
	idle := slices.DeleteFunc(slices.Clone(g.members), func(c *candidate) bool { return c.chosen || c.activity != Idle })
	freed += group{members: idle}.chooseInOrder(need - freed)
	return freed + level(byClient(g.members), need-freed, 0, group.chooseInOrder)
}

// chooseInOrder frees need from what has been idle longest, and then from what holds most.
func (g group) chooseInOrder(need int64) (freed int64) {
	if need <= 0 {
		return 0
	}
	var steps scan
	slices.SortFunc(g.members, func(a, b *candidate) int {
		steps.step()
		if a.activity == Idle && b.activity == Idle {
			return cmp.Compare(a.since, b.since)
		}
		return cmp.Or(cmp.Compare(a.activity, b.activity), cmp.Compare(b.held, a.held))
	})
	for _, c := range g.members {
		if freed >= need {
			break
		}
		c.chosen = true
		freed += c.held
	}
	return freed
}
