package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

// stopGrace is how long a command has to finish its output once it has been asked to stop.
const stopGrace = 10 * time.Second

// ErrFailed means that the command ran and exited with a failure, which it has explained itself.
var ErrFailed = errors.New("the command failed on the node")

// Run runs a command in the agent's container and streams its output unchanged.
// No signal crosses an exec, so the end of ctx closes the command's standard input instead.
func (c *Cluster) Run(ctx context.Context, agent Agent, command []string, stdout, stderr io.Writer) error {
	if !agent.Running {
		return fmt.Errorf("the agent on %s is not running; see 'kubectl -n %s describe pod %s' and its log",
			agent.Node, c.namespace, agent.Pod)
	}
	executor, err := c.executor(agent, command)
	if err != nil {
		return err
	}
	stdin, hangUp := io.Pipe()
	defer hangUp.Close()
	stream, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	defer context.AfterFunc(ctx, func() {
		hangUp.Close()
		time.AfterFunc(stopGrace, cutOff)
	})()
	// The client library only logs a failed write, and would leave the command running.
	watched := &watchedWriter{Writer: stdout, failed: cutOff}
	err = executor.StreamWithContext(stream, remotecommand.StreamOptions{Stdin: stdin, Stdout: watched, Stderr: stderr})
	if failure := watched.failure.Load(); failure != nil {
		return *failure
	}
	if _, exited := errors.AsType[exec.CodeExitError](err); exited {
		return ErrFailed
	} else if err != nil {
		return explain("run the command in pod "+agent.Pod, err)
	}
	return nil
}

func (c *Cluster) executor(agent Agent, command []string) (remotecommand.Executor, error) {
	options := &corev1.PodExecOptions{Container: agentContainer, Command: command, Stdin: true, Stdout: true, Stderr: true}
	url := c.client.CoreV1().RESTClient().Post().Resource("pods").Namespace(c.namespace).Name(agent.Pod).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

type watchedWriter struct {
	io.Writer
	failed  func()
	failure atomic.Pointer[error]
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	if err != nil {
		w.failure.Store(&err)
		w.failed()
	}
	return n, err
}
