package trace

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ExecOVNTrace returns a Tracer's OVNTrace that runs the ovn-trace program against a southbound database.
// certificates is the folder for its ssl: endpoints, or empty.
func ExecOVNTrace(database, certificates string) func(ctx context.Context, args ...string) (string, error) {
	connection := []string{"--db=" + database, "-vsyslog:off"}
	if certificates != "" {
		connection = append(connection,
			"--private-key="+filepath.Join(certificates, "tls.key"),
			"--certificate="+filepath.Join(certificates, "tls.crt"),
			"--ca-cert="+filepath.Join(certificates, "ca.crt"))
	}
	return func(ctx context.Context, args ...string) (string, error) {
		var complaint strings.Builder
		cmd := exec.CommandContext(ctx, "ovn-trace", slices.Concat(connection, args)...)
		cmd.Stderr = &complaint
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("%w: %.500s", err, strings.TrimSpace(complaint.String()))
		}
		return string(out), nil
	}
}
