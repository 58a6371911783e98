package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	// pageSize bounds the memory that a listing needs beyond what is kept of it.
	pageSize       = 250
	requestTimeout = time.Minute
	watchTimeout   = 5 * time.Minute
)

// listWatch follows one resource as raw JSON. An informer would decode it for
// us, and so lose the fields of a newer CRD that have to be reported.
type listWatch[T any] struct {
	api    rest.Interface
	path   string
	fields string
	// metadataOnly asks the server to leave out all but each object's metadata.
	metadataOnly bool
	log          *slog.Logger

	decode  func(data []byte) T
	replace func(all []T)
	update  func(item T, deleted bool)
}

// versioned is the part of an object or a list that says where to resume.
type versioned struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
		Continue        string `json:"continue"`
	} `json:"metadata"`
}

func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 1 << 30, Cap: 10 * time.Second}
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (l *listWatch[T]) run(ctx context.Context) {
	backoff, version := newBackoff(), ""
	for {
		var err error
		began := time.Now()
		if version == "" {
			version, err = l.list(ctx)
		}
		if err == nil {
			version, err = l.watch(ctx, version)
		}
		switch {
		case ctx.Err() != nil:
			return
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			version = ""
		case err != nil:
			l.log.Warn("cannot follow a resource; retrying", "path", l.path, "error", err)
		}
		if time.Since(began) > requestTimeout {
			backoff = newBackoff()
		}
		if !pause(ctx, backoff.Step()) {
			return
		}
	}
}

func (l *listWatch[T]) request(metadataKind string) *rest.Request {
	request := l.api.Get().AbsPath(l.path)
	if l.fields != "" {
		request.Param("fieldSelector", l.fields)
	}
	if l.metadataOnly {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1")
	}
	return request
}

func (l *listWatch[T]) list(ctx context.Context) (version string, err error) {
	var all []T
	for next := ""; ; {
		var page struct {
			versioned
			Items []json.RawMessage `json:"items"`
		}
		request := l.request("PartialObjectMetadataList").Param("limit", strconv.Itoa(pageSize)).Param("continue", next)
		if err := fetch(ctx, request, &page); err != nil {
			return "", fmt.Errorf("list: %w", err)
		}
		for _, item := range page.Items {
			all = append(all, l.decode(item))
		}
		next = page.Metadata.Continue
		if next == "" {
			l.replace(all)
			return page.Metadata.ResourceVersion, nil
		}
	}
}

func fetch[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.Timeout(requestTimeout).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	data, _ := result.Raw() // Its error is the one above.
	return json.Unmarshal(data, into)
}

// watch returns the last version that it saw.
func (l *listWatch[T]) watch(ctx context.Context, version string) (string, error) {
	timeout := watchTimeout + rand.N(watchTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout+requestTimeout)
	defer cancel()
	stream, err := l.request("PartialObjectMetadata").Param("watch", "true").Param("resourceVersion", version).
		Param("allowWatchBookmarks", "true").Param("timeoutSeconds", strconv.Itoa(int(timeout.Seconds()))).Stream(ctx)
	if err != nil {
		return version, fmt.Errorf("watch: %w", err)
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return version, nil
		} else if err != nil {
			return version, fmt.Errorf("watch: %w", err)
		}
		if event.Type == watch.Error {
			failure := &apierrors.StatusError{}
			return version, errors.Join(failure, json.Unmarshal(event.Object, &failure.ErrStatus))
		}
		if event.Type != watch.Bookmark {
			l.update(l.decode(event.Object), event.Type == watch.Deleted)
		}
		var object versioned
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return "", fmt.Errorf("watch: %w", err)
		}
		version = object.Metadata.ResourceVersion
	}
}
