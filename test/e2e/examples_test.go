package e2e

import (
	"testing"

	"github.com/weftnet/weft/test/demo"
)

// The demo applies the manifests in examples/, and checks every result that it prints.
func TestDemo(t *testing.T) {
	c := Disruptive(t)
	d := demo.New(c.Lab, c.Repository(""), t.Output())
	t.Cleanup(func() { c.Must(d.Clean(c.Context())) })
	c.Must(d.Run(t.Context()))
}
