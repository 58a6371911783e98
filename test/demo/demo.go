// Package demo shows Weft at work in the lab. It applies the manifests in
// examples/, prints commands that the reader can repeat, and fails if one of
// them does not give the result that the text announces.
//
// A scene lives in a file of its own and adds itself to scenes from init. It
// may rely on what earlier scenes applied, and must work when played again.
//
// The package serves weft-lab and Weft's own tests, and is not a stable API.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weftnet/weft/test/lab"
)

type scene struct {
	// order places the scene among the others, lowest first.
	order int
	title string
	play  func(*stage)
	// next suggests weft-lab commands to try afterwards.
	next []suggestion
}

type suggestion struct{ command, purpose string }

var scenes []scene

// Demo plays the scenes in one lab.
type Demo struct {
	lab     *lab.Lab
	root    string
	out     io.Writer
	applied []string
}

// New returns a demo that reads examples/ from the checkout at root.
func New(l *lab.Lab, root string, out io.Writer) *Demo {
	return &Demo{lab: l, root: root, out: out}
}

// Run plays every scene, and leaves what it made for the reader to explore.
func (d *Demo) Run(ctx context.Context) error {
	s := &stage{Demo: d, ctx: ctx}
	var next []suggestion
	for i, sc := range slices.SortedFunc(slices.Values(scenes), func(a, b scene) int { return cmp.Compare(a.order, b.order) }) {
		fmt.Fprintf(d.out, "\n== %d. %s\n", i+1, sc.title)
		sc.play(s)
		if s.err != nil {
			return fmt.Errorf("%s: %w", sc.title, s.err)
		}
		next = append(next, sc.next...)
	}
	fmt.Fprintf(d.out, "\n== The lab is still running. To try next, as root:\n\n")
	for _, n := range append(next, suggestion{"down", "remove the lab"}) {
		fmt.Fprintf(d.out, "  bin/weft-lab %-40s # %s\n", n.command, n.purpose)
	}
	return nil
}

// Clean deletes what Run applied.
func (d *Demo) Clean(ctx context.Context) error {
	args := []string{"delete", "--ignore-not-found", "--timeout=3m"}
	for _, file := range slices.Backward(d.applied) {
		args = append(args, "--filename", file)
	}
	_, err := lab.Output(d.kubectl(ctx, args...))
	return err
}

func (d *Demo) kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := d.lab.Kubectl(ctx, args...)
	cmd.Dir = d.root
	return cmd
}

// stage is what a scene acts through. After the first failure its methods do nothing.
type stage struct {
	*Demo
	ctx context.Context
	err error
}

func (s *stage) fail(err error) {
	s.err = cmp.Or(s.err, err)
}

// say prints a paragraph.
func (s *stage) say(format string, args ...any) {
	if s.err == nil {
		fmt.Fprintf(s.out, "\n%s\n", fmt.Sprintf(format, args...))
	}
}

func (s *stage) show(args []string, output string) {
	if s.err != nil {
		return
	}
	fmt.Fprintf(s.out, "  $ weft-lab %s\n", strings.Join(args, " "))
	for line := range strings.Lines(strings.TrimSpace(output)) {
		fmt.Fprintf(s.out, "  %s\n", strings.TrimRight(line, "\n"))
	}
}

// kubectl shows a kubectl command and its output.
func (s *stage) kubectl(args ...string) {
	s.show(append([]string{"kubectl"}, args...), s.quietKubectl(args...))
}

func (s *stage) quietKubectl(args ...string) string {
	if s.err != nil {
		return ""
	}
	out, err := lab.Output(s.Demo.kubectl(s.ctx, args...))
	s.fail(err)
	return out
}

// apply applies a file under examples/ and waits for the pods of the namespaces.
func (s *stage) apply(file string, namespaces ...string) {
	file = "examples/" + file
	s.applied = append(s.applied, file)
	// A pod is refused for a moment after its namespace is made.
	s.until(func() error {
		_, err := lab.Output(s.Demo.kubectl(s.ctx, "apply", "--filename", file))
		return err
	})
	s.show([]string{"kubectl", "apply", "-f", file}, "")
	for _, namespace := range namespaces {
		s.quietKubectl("wait", "--namespace", namespace, "--for=condition=Ready", "--timeout=3m", "pods", "--all")
	}
}

// try runs a command, without showing it, on a host or in NAMESPACE/POD.
func (s *stage) try(place string, args ...string) (string, error) {
	cmd, err := s.lab.CommandAt(s.ctx, place, args...)
	if err != nil {
		return "", err
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// expect shows a command once it succeeds with want in its output, and returns that output.
func (s *stage) expect(want, place string, args ...string) string {
	return s.exec(true, want, place, args)
}

// expectFailure shows a command once it fails with want in its output.
func (s *stage) expectFailure(want, place string, args ...string) {
	s.exec(false, want, place, args)
}

func (s *stage) exec(succeeds bool, want, place string, args []string) (out string) {
	s.until(func() (err error) {
		out, err = s.try(place, args...)
		if (err == nil) != succeeds || !strings.Contains(out, want) {
			return errors.Join(fmt.Errorf("in %s, %q printed %q, where %q was expected", place, args, out, want), err)
		}
		return nil
	})
	s.show(append([]string{"exec", place, "--"}, args...), out)
	return out
}

// until retries check, since a change takes a moment to reach every node.
func (s *stage) until(check func() error) {
	for deadline := time.Now().Add(2 * time.Minute); s.err == nil; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		s.fail(s.ctx.Err())
		if time.Now().After(deadline) {
			s.fail(err)
		}
	}
}

func curl(url string) []string { return []string{"curl", "-sS", "-m2", url} }
func ping(ip string) []string  { return []string{"ping", "-q", "-c1", "-W2", ip} }
