package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const fetchTimeout, refetchAfter = 10 * time.Second, 5 * time.Second

// fetchBodies gives the translator the large pages that policies refer to. The informer keeps only their digests, since it
// holds every ConfigMap of the cluster. A namespace's are fetched up to twice what could be copied.
func (s *Source) fetchBodies(ctx context.Context, excerpts *gatewayapi.Excerpts) {
	for ref := range s.fetched {
		if excerpts.Of[ref].Use&gatewayapi.UseBody == 0 {
			delete(s.fetched, ref)
			if e := s.objects.get(ref); e != nil {
				s.translator.Set(e.object)
			}
		}
	}
	fetched := map[string]int{}
	var wanted []problem.Ref
	for ref, excerpt := range excerpts.Of {
		if excerpt.Use&gatewayapi.UseBody != 0 {
			fetched[ref.Namespace] += copiedBytes(excerpt.Data)
		}
		if excerpt.Incomplete {
			wanted = append(wanted, ref)
		}
	}
	slices.SortFunc(wanted, func(a, b problem.Ref) int { return strings.Compare(a.String(), b.String()) })
	for _, ref := range wanted {
		if fetched[ref.Namespace] > 2*maxCopiedBytes {
			continue
		}
		object, err := s.fetchConfigMap(ctx, ref)
		if err != nil {
			s.config.Log.Warn("cannot read a response's page; retrying", "object", ref.String(), "error", err)
			time.AfterFunc(refetchAfter, s.objects.wakeTranslator.Fire)
			return
		}
		if object != nil {
			fetched[ref.Namespace] += object.BodySize()
			s.translator.Set(object)
			s.fetched[ref] = true
		}
	}
}

// fetchConfigMap lists by name, which needs no more rights than the informer does. It returns nil for one that is gone.
func (s *Source) fetchConfigMap(ctx context.Context, ref problem.Ref) (*gatewayapi.Object, error) {
	r := s.objects.kind(ref.Kind).resource
	data, err := s.api.Get().AbsPath(r.path(ref.Namespace)).Param("fieldSelector", "metadata.name="+ref.Name).
		SetHeader("Accept", "application/json").Timeout(fetchTimeout).DoRaw(ctx)
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	if err != nil || len(list.Items) == 0 {
		return nil, err
	}
	return r.FromServer(list.Items[0]), nil
}
