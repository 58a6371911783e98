package setup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// OutdatedLabel is "true" on a pod that does not run its DaemonSet's template, and waits to be deleted.
	OutdatedLabel = "weftnet.io/outdated"
	// The DaemonSet controller counts a pod as updated if either this label or its revision's hash is the present one.
	generationLabel = "pod-template-generation"

	controllerPatience = time.Minute
	pollInterval       = 250 * time.Millisecond
)

// markOutdatedPods labels the pods of earlier templates, and has the DaemonSet count them as updated.
// Helm and Flux wait until every pod is counted as updated, even if its strategy is OnDelete.
func (r *run) markOutdatedPods(ctx context.Context, name string) error {
	set, err := r.observedDaemonSet(ctx, name)
	if err != nil {
		return fmt.Errorf("read the DaemonSet %s: %w", name, err)
	}
	members := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
	history, err := r.client.AppsV1().ControllerRevisions(r.namespace).List(ctx, members)
	if err != nil {
		return fmt.Errorf("list the revisions of %s: %w", name, err)
	}
	revisions := slices.DeleteFunc(history.Items, func(revision appsv1.ControllerRevision) bool {
		return !metav1.IsControlledBy(&revision, set)
	})
	if len(revisions) == 0 {
		return fmt.Errorf("the DaemonSet %s has no revision yet", name)
	}
	latest := slices.MaxFunc(revisions, func(a, b appsv1.ControllerRevision) int { return cmp.Compare(a.Revision, b.Revision) })
	pods, err := r.client.CoreV1().Pods(r.namespace).List(ctx, members)
	if err != nil {
		return fmt.Errorf("list the pods of %s: %w", name, err)
	}
	for _, pod := range pods.Items {
		outdated := pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] != latest.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]
		if err := r.markPod(ctx, &pod, outdated, set.Annotations[appsv1.DeprecatedTemplateGeneration]); err != nil {
			return fmt.Errorf("label the pod %s: %w", pod.Name, err)
		}
	}
	return nil
}

// observedDaemonSet waits until the controller has seen the template, and so has made its revision.
func (r *run) observedDaemonSet(ctx context.Context, name string) (set *appsv1.DaemonSet, err error) {
	err = wait.PollUntilContextTimeout(ctx, pollInterval, controllerPatience, true, func(ctx context.Context) (bool, error) {
		set, err = r.client.AppsV1().DaemonSets(r.namespace).Get(ctx, name, metav1.GetOptions{})
		return err == nil && set.Status.ObservedGeneration >= set.Generation, err
	})
	return set, err
}

func (r *run) markPod(ctx context.Context, pod *corev1.Pod, outdated bool, generation string) error {
	_, marked := pod.Labels[OutdatedLabel]
	if marked == outdated && (!outdated || pod.Labels[generationLabel] == generation) {
		return nil
	}
	action := "current"
	labels := map[string]*string{OutdatedLabel: nil}
	if outdated {
		action = "outdated"
		labels = map[string]*string{OutdatedLabel: new("true"), generationLabel: &generation}
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": labels}})
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: fieldManager}
	_, err = r.client.CoreV1().Pods(r.namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, options)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		r.changes = append(r.changes, Change{"Pod", pod.Name, action})
	}
	return err
}
