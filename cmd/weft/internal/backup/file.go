// Package backup saves what Weft cannot rebuild, and puts it back.
//
// That is the network objects with the last good state in their statuses, who holds which address, each egress
// gateway's last good spec, and the keys. OVN's databases, placements and conditions follow from these.
//
// A restore adds what the cluster lacks. It deletes no object of a user's, changes no spec, and renumbers no running pod.
//
// The package talks to the API server, and to nothing else.
package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
)

const (
	fileKind   = "WeftBackup"
	fileFormat = 1
)

// File is a backup, which is stored as JSON. Objects keep the UIDs that they had.
type File struct {
	Kind   string `json:"kind"`
	Format int    `json:"format"`
	// Version is that of the program that wrote it.
	Version string    `json:"version"`
	Created time.Time `json:"created"`

	// Objects are in the order in which they are restored: by kind, and then the oldest first.
	Objects       []*unstructured.Unstructured `json:"objects"`
	IPs           []kubeovnv1.IP               `json:"ips"`
	EgressPlans   []corev1.ConfigMap           `json:"egressPlans"`
	LoadBalancers []LoadBalancer               `json:"loadBalancers"`
	Secrets       []corev1.Secret              `json:"secrets"`
}

// LoadBalancer holds the addresses that Weft allocated to a Service or a Gateway.
type LoadBalancer struct {
	Kind      string       `json:"kind"`
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses"`
}

// Write encodes f.
func (f *File) Write(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(f)
}

// Read decodes a backup and checks all of it.
func Read(r io.Reader) (*File, error) {
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	var header struct {
		Kind, Version string
		Format        int
	}
	switch err := json.Unmarshal(text, &header); {
	case err != nil:
		return nil, fmt.Errorf("it is cut short, or is no backup: %w; give the file that 'weft backup' wrote", err)
	case header.Kind != fileKind:
		return nil, fmt.Errorf("its kind is %q, not %q; give the file that 'weft backup' wrote", header.Kind, fileKind)
	case header.Format != fileFormat:
		return nil, fmt.Errorf("it has format %d, and this release reads format %d; restore it with weft %s",
			header.Format, fileFormat, header.Version)
	}
	f := new(File)
	err = manifest.DecodeJSON(text, "", f).Err()
	if err == nil {
		err = f.check()
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w; use another backup", err)
	}
	return f, nil
}

func (f *File) check() error {
	for i, object := range f.Objects {
		if object == nil || object.GetName() == "" || object.GetUID() == "" {
			return fmt.Errorf("objects[%d] lacks metadata.name or metadata.uid", i)
		}
		if k, known := kindOf(object); !known || k.namespaced != (object.GetNamespace() != "") {
			return fmt.Errorf("objects[%d], %s %s, is no network object of Weft's", i, object.GetKind(), nameOf(object))
		}
	}
	for _, secret := range f.Secrets {
		if !slices.Contains(secretNames, secret.Name) || len(secret.Data) == 0 {
			return fmt.Errorf("the Secret %q is empty, or is not one of Weft's", secret.Name)
		}
	}
	_, err := egress.Restore(f.EgressPlans, nil)
	return errors.Join(err, f.checkAddresses())
}

func (f *File) checkAddresses() error {
	var all []assignment
	for _, ip := range f.IPs {
		if network.IsRecord(&ip) {
			if _, err := network.DecodeRecord(&ip); err != nil {
				return err
			}
		}
		all = append(all, assignmentOfIP(&ip))
	}
	for _, lb := range f.LoadBalancers {
		if len(lb.Addresses) == 0 || slices.Contains(lb.Addresses, netip.Addr{}) {
			return fmt.Errorf("%s lacks an address", lb.key())
		}
		all = append(all, lb.assignment())
	}
	taken := addressOwners{}
	named := map[objectKey]bool{}
	for _, a := range all {
		if named[a.owner] {
			return fmt.Errorf("%s is there twice", a.owner)
		}
		if err := taken.check(a); err != nil {
			return fmt.Errorf("%s: %w", a.owner, err)
		}
		taken.add(a)
		named[a.owner] = true
	}
	return nil
}
