package evidence

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
)

// maxObjects bounds each resource.
const maxObjects = 2000

// groups is an allow-list. The core group is not on it, since it has Secrets, ConfigMaps and pods' environments.
var groups = []string{
	"kubeovn.io", "networking.k8s.io", "gateway.networking.k8s.io", "gateway.networking.x-k8s.io", "gateway.envoyproxy.io", "kuadrant.io",
}

// only narrows the groups in which other software keeps kinds that Weft does not act on.
var only = map[string][]string{
	"networking.k8s.io": {"networkpolicies"}, "gateway.envoyproxy.io": {"backendtrafficpolicies"}, "kuadrant.io": {"ratelimitpolicies"},
	"gateway.networking.x-k8s.io": {"xbackendtrafficpolicies"},
}

// Objects lists the objects that configure Weft.
func Objects(ctx context.Context, client *kube.Client) (all []agentapi.Objects, err error) {
	api := client.Discovery().RESTClient()
	served, err := get[metav1.APIGroupList](ctx, api.Get().AbsPath("/apis"))
	if err != nil {
		return nil, fmt.Errorf("ask the API server: %w", err)
	}
	for _, group := range served.Groups {
		if !slices.Contains(groups, group.Name) {
			continue
		}
		base := path.Join("/apis", group.PreferredVersion.GroupVersion)
		resources, err := get[metav1.APIResourceList](ctx, api.Get().AbsPath(base))
		if err != nil {
			all = append(all, agentapi.Objects{Resource: group.Name, Error: err.Error()})
		}
		for _, resource := range resources.APIResources {
			subresource := strings.Contains(resource.Name, "/")
			if wanted := only[group.Name]; !subresource && (wanted == nil || slices.Contains(wanted, resource.Name)) {
				all = append(all, list(ctx, api.Get().AbsPath(base, resource.Name), resource.Name+"."+group.Name))
			}
		}
	}
	return all, nil
}

func list(ctx context.Context, request *rest.Request, name string) agentapi.Objects {
	type page struct {
		Metadata metav1.ListMeta
		Items    []json.RawMessage
	}
	first, err := get[page](ctx, request.Param("limit", strconv.Itoa(maxObjects)))
	objects := agentapi.Objects{Resource: name, Items: first.Items}
	switch {
	case apierrors.IsForbidden(err):
		objects.Error = "this node's account may not list them"
	case err != nil:
		objects.Error = err.Error()
	case first.Metadata.Continue != "":
		objects.Error = fmt.Sprintf("only the first %d are included", maxObjects)
	}
	return objects
}

func get[T any](ctx context.Context, request *rest.Request) (value T, err error) {
	data, err := request.SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}
