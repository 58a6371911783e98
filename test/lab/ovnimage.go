package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/weftnet/weft/test/lab/image"
)

const (
	// Repository holds both of the chart's images.
	Repository = "weft.test/weft"

	ovnArchive = Dir + "/ovn.tar"
)

// WriteOVNImage writes the image of Open vSwitch and OVN, which is the lower layer of Weft's,
// and returns its name. The tag has the layer's digest, so it changes only with the content.
func (s Source) WriteOVNImage(ctx context.Context, archive, repository, release string) (name string, err error) {
	if err := s.installTools(ctx, release); err != nil {
		return "", err
	}
	layer, err := image.Tree(filepath.Join(s.Tools, "ovn", release, "root"))
	if err != nil {
		return "", err
	}
	name = fmt.Sprintf("%s:ovn-%s-%.12s", repository, release, strings.TrimPrefix(layer.Digest, "sha256:"))
	return name, image.Write(archive, image.Image{Name: name, Layers: []image.Layer{layer}})
}

// OVNImage returns the name of the image that the lab's Open vSwitch and OVN run.
func (l *Lab) OVNImage() string { return l.state.OVNImage }

// nameOVNImage makes that image the default of the lab's chart, as a release does.
func (l *Lab) nameOVNImage() error {
	const path = ChartDir + "/Chart.yaml"
	chart, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return writeFile(path, fmt.Appendf(chart, "annotations: {weftnet.io/ovn-image: %q}\n", l.state.OVNImage))
}
