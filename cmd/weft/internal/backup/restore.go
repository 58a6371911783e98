package backup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/egress"
)

// Result is what became of one entry of a backup.
type Result string

// The results.
const (
	// Restored was written, or would be.
	Restored Result = "restored"
	// Unchanged is in the cluster already.
	Unchanged Result = "unchanged"
	// Kept is in the cluster in another form, which stays.
	Kept Result = "kept"
	// Skipped has no owner in the cluster.
	Skipped Result = "skipped"
	// Failed is wanted, and cannot be restored until someone acts.
	Failed Result = "failed"
)

// Entry reports on one object, or on one owner's addresses.
type Entry struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Result Result `json:"result"`
	Detail string `json:"detail,omitempty"`
}

// Report lists every entry of a backup.
type Report struct {
	DryRun  bool    `json:"dryRun"`
	Entries []Entry `json:"entries"`
}

// Count returns how many entries have a result.
func (r Report) Count(result Result) (n int) {
	for _, entry := range r.Entries {
		if entry.Result == result {
			n++
		}
	}
	return n
}

// Restore first has the API server judge each write without storing it, and changes nothing if one is refused.
// It then pauses the leader and writes. After an error, the report has what was done, and another call does the rest.
func (c *Cluster) Restore(ctx context.Context, f *File, dryRun bool) (Report, error) {
	report, err := c.restore(ctx, f, []string{metav1.DryRunAll})
	if err != nil {
		return Report{}, fmt.Errorf("%w; nothing was changed", err)
	}
	report.DryRun = dryRun
	if dryRun || report.Count(Restored) == 0 {
		return report, nil
	}
	report = Report{}
	err = c.withLeaderPaused(ctx, func(ctx context.Context) (err error) {
		report, err = c.restore(ctx, f, nil)
		return err
	})
	if err != nil {
		return report, fmt.Errorf("%w; run the restore again to finish it", err)
	}
	return report, nil
}

// restoration is one run through a backup.
type restoration struct {
	*Cluster
	file   *File
	dryRun []string
	report Report

	// uids maps the UIDs in the file to those of the same objects in the cluster.
	uids    map[types.UID]types.UID
	subnets map[string]*unstructured.Unstructured
	egress  *egress.Restored
}

func (c *Cluster) restore(ctx context.Context, f *File, dryRun []string) (Report, error) {
	p := &restoration{
		Cluster: c,
		file:    f,
		dryRun:  dryRun,
		uids:    map[types.UID]types.UID{},
		subnets: map[string]*unstructured.Unstructured{},
	}
	p.report.Entries = []Entry{}
	steps := []func(context.Context) error{p.restoreSecrets, p.restoreObjects, p.restorePlans, p.restoreIPs, p.restoreLoadBalancers}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return p.report, err
		}
	}
	return p.report, nil
}

func (p *restoration) note(key objectKey, result Result, detail string) {
	p.report.Entries = append(p.report.Entries, Entry{Kind: key.kind, Name: key.name, Result: result, Detail: detail})
}

// wrote notes a write, or names the object in its error.
func (p *restoration) wrote(key objectKey, detail string, err error) error {
	if err != nil {
		return fmt.Errorf("restore %s: %w", key, err)
	}
	p.note(key, Restored, detail)
	return nil
}

func (p *restoration) creating() metav1.CreateOptions { return metav1.CreateOptions{DryRun: p.dryRun} }
func (p *restoration) updating() metav1.UpdateOptions { return metav1.UpdateOptions{DryRun: p.dryRun} }

func (p *restoration) restorePlans(ctx context.Context) (err error) {
	p.egress, err = egress.Restore(p.file.EgressPlans, p.uids)
	if err != nil {
		return err
	}
	client := p.builtin.CoreV1().ConfigMaps(p.namespace)
	live, err := client.List(ctx, metav1.ListOptions{LabelSelector: egress.StoreLabel})
	if err != nil {
		return fmt.Errorf("list the egress plans: %w", err)
	}
	for _, plan := range p.egress.Plans {
		key := objectKey{"ConfigMap", p.namespace + "/" + plan.Name}
		switch at := slices.IndexFunc(live.Items, func(other corev1.ConfigMap) bool { return other.Name == plan.Name }); {
		case at < 0:
			_, err = client.Create(ctx, plan, p.creating())
		case egress.HasGoodSpec(&live.Items[at]):
			p.note(key, Unchanged, "")
			continue
		default:
			plan.ResourceVersion = live.Items[at].ResourceVersion
			_, err = client.Update(ctx, plan, p.updating())
			err = p.unlessRaced(err)
		}
		if err := p.wrote(key, "an egress gateway's last good spec", err); err != nil {
			return err
		}
	}
	return nil
}

// unlessRaced excuses a conflict in a dry run, during which the leader still writes.
func (p *restoration) unlessRaced(err error) error {
	if p.dryRun != nil && apierrors.IsConflict(err) {
		return nil
	}
	return err
}
