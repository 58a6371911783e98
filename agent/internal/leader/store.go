package leader

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/gentype"

	"github.com/weftnet/weft/agent/internal/leader/ipam"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// maxConcurrent bounds the IP objects that are written at once.
const maxConcurrent = 8

// recordStore keeps the IP objects equal to the Book. Within a term the Book
// is the authority, so an IP object that is edited or deleted is put back.
type recordStore struct {
	book   *ipam.Book
	client *gentype.Client[*kubeovnv1.IP]
	cache  *kube.Cache[*kubeovnv1.IP]
	// changed holds names that the watch reported, and unsaved those that the Book changed.
	changed kube.Dirty[string]
	unsaved map[string]bool
	// stored holds each object as last written or read.
	stored map[string]*kubeovnv1.IP
	// published holds the Records that would survive a change of leader. Only these get ports.
	published map[string]*network.Record
	// version counts the changes to published.
	version int
	// inherited names Kube-OVN's objects that are not settled yet, and abandoned those that are to be deleted.
	inherited, abandoned map[string]bool
}

func newRecordStore(ctx context.Context, t *controlplane.Term, book *ipam.Book) (*recordStore, error) {
	s := &recordStore{
		book: book, client: t.Kube.IPs(), cache: t.Kube.Informers.IPs(ctx),
		unsaved: map[string]bool{}, stored: map[string]*kubeovnv1.IP{}, published: map[string]*network.Record{},
		inherited: map[string]bool{}, abandoned: map[string]bool{},
	}
	s.cache.OnChange(func(before, after *kubeovnv1.IP) {
		s.changed.Mark(cmp.Or(after, before).Name)
		t.WakeUnless(before == nil)
	})
	return s, s.cache.CatchUp(ctx)
}

// load returns the stored Records, oldest first. An object that cannot be read is
// reported and left alone; its pod gets the same address again from its annotations.
func (s *recordStore) load(unreadable func(error)) []*network.Record {
	objects := s.cache.List()
	slices.SortStableFunc(objects, func(a, b *kubeovnv1.IP) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var records []*network.Record
	for _, ip := range objects {
		s.stored[ip.Name] = ip
		if !network.IsRecord(ip) {
			s.inherited[ip.Name] = true
			if ip.DeletionTimestamp != nil {
				s.unsaved[ip.Name] = true
			}
			continue
		}
		if r, err := network.DecodeRecord(ip); err != nil {
			unreadable(err)
		} else {
			records = append(records, r)
		}
	}
	return records
}

// touch notes that the Book's entry for name changed. A port that the entry no longer describes goes at once.
func (s *recordStore) touch(name string) {
	if !reflect.DeepEqual(s.published[name], s.book.Get(name)) {
		delete(s.published, name)
		s.unsaved[name] = true
		s.version++
	}
}

// abandon has an object of Kube-OVN's deleted, unless the Book takes its name first.
func (s *recordStore) abandon(name string) { s.abandoned[name], s.unsaved[name] = true, true }

// save writes what differs, and returns the names that became published. What fails is tried again next time.
func (s *recordStore) save(ctx context.Context) (published []string, err error) {
	for name := range s.changed.Take() {
		if seen, _ := s.cache.Get("", name); resourceVersion(seen) != resourceVersion(s.stored[name]) {
			// The watch may only be trailing our own writes, so the server is asked.
			delete(s.stored, name)
			s.unsaved[name] = true
		}
	}
	names := slices.Sorted(maps.Keys(s.unsaved))
	results, errs := make([]*kubeovnv1.IP, len(names)), make([]error, len(names))
	ctx, cancel := context.WithTimeout(ctx, controlplane.WriteTimeout)
	defer cancel()
	var writers errgroup.Group
	writers.SetLimit(maxConcurrent)
	for i, name := range names {
		want, have := s.book.Get(name), s.stored[name]
		writers.Go(func() error {
			results[i], errs[i] = s.write(ctx, name, want, have)
			if errs[i] != nil {
				return fmt.Errorf("store IP/%s: %w", name, errs[i])
			}
			return nil
		})
	}
	err = writers.Wait()
	for i, name := range names {
		delete(s.stored, name)
		if errs[i] != nil {
			continue
		}
		delete(s.unsaved, name)
		delete(s.abandoned, name)
		if results[i] != nil {
			s.stored[name] = results[i]
		}
		if r := s.book.Get(name); r != nil && s.published[name] == nil {
			s.published[name], published = r, append(published, name)
			s.version++
		}
	}
	return published, err
}

func resourceVersion(ip *kubeovnv1.IP) string {
	if ip == nil {
		return ""
	}
	return ip.ResourceVersion
}

// write makes one object right. have is nil if it is thought absent or is unknown.
func (s *recordStore) write(ctx context.Context, name string, want *network.Record, have *kubeovnv1.IP) (*kubeovnv1.IP, error) {
	if have == nil && want != nil {
		created, err := s.client.Create(ctx, want.Object(), metav1.CreateOptions{FieldManager: controlplane.FieldManager})
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
	}
	if have == nil {
		var err error
		have, err = s.client.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && want == nil {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	if want == nil {
		return s.remove(ctx, have)
	}
	updated := want.Object()
	if reflect.DeepEqual(updated.Spec, have.Spec) && maps.Equal(updated.Labels, have.Labels) && maps.Equal(updated.Annotations, have.Annotations) {
		return have, nil
	}
	updated.ResourceVersion = have.ResourceVersion
	return s.client.Update(ctx, updated, metav1.UpdateOptions{FieldManager: controlplane.FieldManager})
}

// remove leaves an object that Weft did not write, or whose format it does not know, until someone deletes it.
func (s *recordStore) remove(ctx context.Context, ip *kubeovnv1.IP) (*kubeovnv1.IP, error) {
	if released := ip.DeepCopy(); controlplane.ReleaseFinalizers(released) {
		_, err := s.client.Update(ctx, released, metav1.UpdateOptions{FieldManager: controlplane.FieldManager})
		return nil, err
	}
	if !network.IsCurrentRecord(ip) && !s.abandoned[ip.Name] {
		return ip, nil
	}
	err := s.client.Delete(ctx, ip.Name, *metav1.NewPreconditionDeleteOptions(string(ip.UID)))
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return nil, err
}
