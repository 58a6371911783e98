// Command signetwork runs Kubernetes' own [sig-network] tests, unmodified, against the lab.
// `make conformance-network` builds it, and the suite from the module in the folder suite.
//
// Each spec runs in a process of its own on the host "outside". Its log, and its
// line in results.txt, are in bin/conformance-network as soon as it ends.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/lab"
)

func main() {
	focus := flag.String("focus", "", "run only the specs whose names match this regular expression")
	parallel := flag.Int("parallel", 12, "how many specs run at a time")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var results results
	err := run(ctx, *focus, *parallel, &results)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance-network:", err)
	}
	fmt.Print(results.summary())
	if err != nil || results.count(failed) > 0 {
		os.Exit(1)
	}
}

func run(ctx context.Context, focus string, parallel int, results *results) (err error) {
	if parallel < 1 {
		return fmt.Errorf("PARALLEL is %d; give 1 or more", parallel)
	}
	pattern, err := regexp.Compile(focus)
	if err != nil {
		return fmt.Errorf("FOCUS is not a regular expression: %w", err)
	}
	source, err := lab.FindSource()
	if err != nil {
		return err
	}
	suite := suite{tools: source.Tools, logs: filepath.Join(source.Root, "bin/conformance-network")}
	names, err := suite.specNames(ctx)
	if err != nil {
		return err
	}
	specs, err := choose(names, skipList, pattern)
	if err != nil {
		return err
	}
	if err := results.open(suite.logs, len(specs)); err != nil {
		return err
	}
	l, err := lab.Up(ctx, lab.Options{Source: source, OVN: lab.OVNReleases[0]})
	if err != nil {
		return err
	}
	if err := suite.importImages(ctx, l); err != nil {
		return err
	}
	undo, err := adapt(ctx, l)
	defer func() { err = errors.Join(err, undo()) }()
	if err != nil {
		return err
	}
	runAll := func(serial bool, limit int) error {
		var group errgroup.Group
		group.SetLimit(limit)
		for _, spec := range specs {
			if spec.serial() == serial && ctx.Err() == nil {
				group.Go(func() error { return results.add(suite.run(ctx, l, spec)) })
			}
		}
		return group.Wait()
	}
	return errors.Join(runAll(false, parallel), runAll(true, 1), context.Cause(ctx))
}
