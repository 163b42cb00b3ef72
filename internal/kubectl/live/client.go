// Package live takes a snapshot from an API server, and asks the machines that publish nothing.
package live

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/disruption"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/kubectl/snapshot"
)

const pageSize = 2000

// Client reaches one API server.
type Client struct {
	core, machines, policy, scheduling, batch, resource *rest.RESTClient
	// progress hears how far a step has come, from any goroutine. A total of 0 is not known.
	progress func(what string, done, total int)
}

// New returns a client that connects when it is first used.
func New(config rest.Config, progress func(what string, done, total int)) (*Client, error) {
	c := &Client{progress: progress}
	var errs [6]error
	config.WarningHandler = rest.NoWarnings{}
	c.machines, errs[0] = apiserver.Group(config, "/apis", machinestate.GroupVersion, &machinestate.MachineState{}, &machinestate.MachineStateList{})
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	c.core, errs[1] = apiserver.Group(config, "/api", corev1.SchemeGroupVersion, &corev1.Pod{}, &corev1.PodList{}, &corev1.Node{}, &corev1.NodeList{})
	c.policy, errs[2] = apiserver.Group(config, "/apis", policyv1.SchemeGroupVersion, &policyv1.PodDisruptionBudgetList{})
	c.scheduling, errs[3] = apiserver.Group(config, "/apis", schedulingv1.SchemeGroupVersion, &schedulingv1.PriorityClassList{})
	c.batch, errs[4] = apiserver.Group(config, "/apis", batchv1.SchemeGroupVersion, &batchv1.Job{})
	c.resource, errs[5] = apiserver.Group(config, "/apis", resourceapi.SchemeGroupVersion, &resourceapi.DeviceClassList{}, &resourceapi.ResourceSliceList{},
		&resourceapi.DeviceTaintRuleList{}, &resourceapi.ResourceClaimTemplateList{}, &resourceapi.ResourceClaimList{})
	return c, cmp.Or(errs[:]...)
}

// Scope says what a snapshot must have.
type Scope struct {
	// Machine, if set, is the only one.
	Machine string
	// Moves adds the disruption budgets and the priority classes.
	Moves bool
}

// Snapshot reads what the API server itself has. Only the Kubernetes nodes and the pods are essential.
func (c *Client) Snapshot(ctx context.Context, scope Scope) (*snapshot.Snapshot, error) {
	s := snapshot.New()
	named := fields.Everything()
	if scope.Machine != "" {
		named = fields.OneTermEqualSelector("metadata.name", scope.Machine)
	}
	var nodesErr, podsErr, machinesErr, budgetsErr, classesErr, claimsErr error
	var lists sync.WaitGroup
	lists.Go(func() { nodesErr = list(ctx, c.core, "nodes", named, s.AddNode) })
	lists.Go(func() { podsErr = c.listPods(ctx, scope, s) })
	lists.Go(func() { machinesErr = list(ctx, c.machines, machinestate.Resource, named, s.AddPublished) })
	lists.Go(func() { claimsErr = c.listClaims(ctx, &s.Claims) })
	if scope.Moves {
		lists.Go(func() { budgetsErr = list(ctx, c.policy, "poddisruptionbudgets", fields.Everything(), s.AddBudget) })
		lists.Go(func() { classesErr = list(ctx, c.scheduling, "priorityclasses", fields.Everything(), s.AddClass) })
	}
	lists.Wait()
	if apierrors.IsNotFound(machinesErr) {
		machinesErr = nil
	}
	if err := cmp.Or(nodesErr, podsErr); apierrors.IsForbidden(err) {
		return nil, errors.Join(slices.DeleteFunc([]error{nodesErr, podsErr, machinesErr, budgetsErr, classesErr}, func(err error) bool { return !apierrors.IsForbidden(err) })...)
	} else if err != nil {
		return nil, err
	}
	// Most clusters have no claims, and their roles need not allow for any.
	if !slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool { return len(dra.Claims(pod)) > 0 }) {
		claimsErr = nil
	}
	for _, err := range []error{machinesErr, budgetsErr, classesErr, claimsErr} {
		if err != nil {
			s.Gaps = append(s.Gaps, err.Error())
		}
	}
	s.BudgetsUnknown = !scope.Moves || budgetsErr != nil
	return s, ctx.Err()
}

// listClaims takes all or nothing, as with a part free devices would seem taken, or taken ones free.
func (c *Client) listClaims(ctx context.Context, into *snapshot.Claims) error {
	all, every := snapshot.Claims{Listed: true}, fields.Everything()
	rulesErr := list(ctx, c.resource, "devicetaintrules", every, all.AddRule)
	// They are in this version of the API from Kubernetes 1.37 on.
	if apierrors.IsNotFound(rulesErr) {
		rulesErr = nil
	}
	err := errors.Join(
		list(ctx, c.resource, "deviceclasses", every, all.AddClass), list(ctx, c.resource, "resourceslices", every, all.AddSlice), rulesErr,
		list(ctx, c.resource, "resourceclaimtemplates", every, all.AddTemplate), list(ctx, c.resource, "resourceclaims", every, all.AddClaim),
	)
	if err == nil {
		*into = all
	}
	return err
}

func (c *Client) listPods(ctx context.Context, scope Scope, s *snapshot.Snapshot) error {
	selector := fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded))
	if scope.Machine != "" {
		selector = fields.AndSelectors(selector, fields.OneTermEqualSelector("spec.nodeName", scope.Machine))
	}
	return list(ctx, c.core, "pods", selector, func(pod *corev1.Pod) {
		s.AddPod(pod)
		c.progress("pods read", len(s.Pods), 0)
	})
}

// list holds only a page or two at a time.
func list[T runtime.Object](ctx context.Context, group *rest.RESTClient, resource string, selector fields.Selector, visit func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		request := group.Get().Resource(resource).Param("limit", strconv.Itoa(pageSize))
		return request.Param("fieldSelector", selector.String()).Param("continue", options.Continue).Do(ctx).Get()
	})
	pages.PageBufferSize = 1
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	})
	return need{"list", group.APIVersion().Group, resource, ""}.explain(err)
}

// Names returns those of the nodes, or of the pods or other objects of the core group in a namespace.
func (c *Client) Names(ctx context.Context, resource, namespace string) (names []string, err error) {
	text, err := c.core.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	var objects metav1.PartialObjectMetadataList
	if err == nil {
		err = json.Unmarshal(text, &objects)
	}
	for _, object := range objects.Items {
		names = append(names, object.Name)
	}
	return names, err
}

// Evict asks for the end of one pod, which its disruption budget may refuse.
func (c *Client) Evict(ctx context.Context, namespace, name string, uid types.UID, dryRun bool) error {
	return need{"create", "", "pods/eviction", namespace}.explain(disruption.Evict(ctx, c.core, namespace, name, uid, dryRun))
}

// need is a permission. Without a namespace it is for the whole cluster.
type need struct{ verb, group, resource, namespace string }

// explain adds to a refusal by RBAC the rule that would grant the permission.
func (n need) explain(err error) error {
	// Admission, quotas and Pod Security forbid too, but not in these words.
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), " cannot "+n.verb+" resource ") && !strings.Contains(err.Error(), "Forbidden (user=") {
		return err
	}
	return &denial{n, err}
}

type denial struct {
	need
	cause error
}

func (d *denial) Unwrap() error { return d.cause }

func (d *denial) Error() string {
	role := "a ClusterRole"
	if d.namespace != "" {
		role = "a Role in " + d.namespace
	}
	return fmt.Sprintf("you may not %s %s; %s needs the rule {apiGroups: [%q], resources: [%s], verbs: [%s]}", d.verb, d.resource, role, d.group, d.resource, d.verb)
}
