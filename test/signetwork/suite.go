package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/weftnet/weft/test/lab"
)

// specTimeout allows for the longest spec, which waits a minute for each of 15 pods to end.
const specTimeout = 30 * time.Minute

// suite is the test program that hack/tools.sh has built.
type suite struct{ tools, logs string }

func (s suite) file(name string) string { return filepath.Join(s.tools, "signetwork", name) }

func (s suite) list(ctx context.Context, flag string) (string, error) {
	return lab.Output(exec.CommandContext(ctx, s.file("e2e.test"), flag))
}

func (s suite) specNames(ctx context.Context) (names []string, err error) {
	listing, err := s.list(ctx, "-list-tests")
	for _, match := range regexp.MustCompile(`\.go:\d+: (.*\S)`).FindAllStringSubmatch(listing, -1) {
		names = append(names, match[1])
	}
	return names, err
}

func (s suite) run(ctx context.Context, l *lab.Lab, spec spec) result {
	if spec.skipReason != "" {
		return result{spec: spec, verdict: skipped, detail: spec.skipReason}
	}
	started, log := time.Now(), filepath.Join(s.logs, spec.id()+".log")
	if err := s.execute(ctx, l, spec, log); err != nil {
		return result{spec, failed, time.Since(started), fmt.Sprintf("%v; see %s", err, log)}
	}
	return result{spec: spec, verdict: passed, took: time.Since(started)}
}

func (s suite) execute(ctx context.Context, l *lab.Lab, spec spec, logPath string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	// The hosts may not see the checkout, and do see the lab's folder.
	reportPath := filepath.Join(lab.Dir, "signetwork-"+spec.id()+".json")
	defer func() { _ = os.Remove(reportPath) }() // It goes with the lab in any case.
	// The suite looks for the kubeconfig's certificates in its working directory.
	cmd := l.Command(ctx, lab.Outside, "env", "--chdir", filepath.Dir(lab.Kubeconfig),
		s.file("e2e.test"), "-kubeconfig", lab.Kubeconfig, "-provider", "skeleton",
		"-ginkgo.focus", " "+regexp.QuoteMeta(spec.name)+" *$", "-ginkgo.timeout", specTimeout.String(),
		"-ginkgo.v", "-ginkgo.no-color", "-ginkgo.silence-skips", "-ginkgo.json-report", reportPath)
	cmd.Stdout, cmd.Stderr = log, log
	runErr := cmd.Run()
	report, err := os.ReadFile(reportPath)
	if err != nil {
		return fmt.Errorf("the suite wrote no report: %w", cmp.Or(ctx.Err(), runErr, err))
	}
	if err := judge(report); err != nil {
		return err
	}
	return runErr
}

// judge returns nil if Ginkgo's report shows that one spec ran and passed. Ginkgo's exit
// status would not do: it is also 0 if the spec has skipped itself, or none has matched.
func judge(report []byte) error {
	var suites []struct {
		SpecReports []struct {
			LeafNodeType, State string
			Failure             struct{ Message string }
		}
	}
	if err := json.Unmarshal(report, &suites); err != nil {
		return fmt.Errorf("read the suite's report: %w", err)
	}
	passes := 0
	for _, suite := range suites {
		for _, node := range suite.SpecReports {
			if message, _, _ := strings.Cut(node.Failure.Message, "\n"); node.Failure.Message != "" {
				return fmt.Errorf("%s: %s", node.State, message)
			}
			if node.LeafNodeType == "It" && node.State == "passed" {
				passes++
			}
		}
	}
	if passes != 1 {
		return fmt.Errorf("%d specs passed, where one was to run", passes)
	}
	return nil
}
