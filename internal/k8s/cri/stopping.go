package cri

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/placement"
)

// This file has the ways of telling that a container is being stopped. CRI has no state for it.

const (
	// SourceAnnotation is where the kubelet says, on a sandbox, whether its pod is from the API server.
	SourceAnnotation = "kubernetes.io/config.source"
	graceAnnotation  = "io.kubernetes.pod.terminationGracePeriod"
)

// Running is a container that has started and not ended.
type Running struct {
	ID  containermap.ID
	Pod placement.PodUID
	// PodName includes the namespace.
	PodName string
	FromAPI bool
	Created time.Time
	// Grace is the grace period in its pod's spec, or 0 if no kubelet made it.
	Grace time.Duration
}

// Running lists the running containers.
func (c *Client) Running(ctx context.Context) (all []Running, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	containers, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return nil, fmt.Errorf("list the containers at %s: %w", c.socket, err)
	}
	sandboxes, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes at %s: %w", c.socket, err)
	}
	fromAPI := map[string]bool{}
	for _, sandbox := range sandboxes.Items {
		fromAPI[sandbox.Id] = sandbox.Annotations[SourceAnnotation] == "api"
	}
	for _, container := range containers.Containers {
		labels := container.Labels
		seconds, _ := strconv.ParseInt(container.Annotations[graceAnnotation], 10, 32) // One out of range comes back clamped.
		all = append(all, Running{
			ID: containermap.ID(container.Id), Pod: placement.PodUID(labels[kubelettypes.KubernetesPodUIDLabel]),
			PodName: labels[kubelettypes.KubernetesPodNamespaceLabel] + "/" + labels[kubelettypes.KubernetesPodNameLabel],
			Created: time.Unix(0, container.CreatedAt), FromAPI: fromAPI[container.PodSandboxId], Grace: time.Duration(seconds) * time.Second,
		})
	}
	return all, nil
}

// AwaitUnlocked is for CRI-O, and returns once a container is not being stopped, or ctx
// ends. An update without resources takes the container's lock, and does nothing else.
func (c *Client) AwaitUnlocked(ctx context.Context, id containermap.ID) {
	// It fails for a container that has ended, and so holds no lock either.
	_, _ = c.runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: string(id)})
}

const metricsTimeout = 5 * time.Second

// StopsUnderWay reads, from containerd's metrics, how many calls of StopContainer have not returned.
func StopsUnderWay(ctx context.Context, metricsURL string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metricsURL, nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s: %s", metricsURL, response.Status)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	started := families["grpc_server_started_total"]
	if err == nil && started == nil {
		err = errors.New("it has no grpc_server_started_total, which containerd's metrics have")
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", metricsURL, err)
	}
	return stopsIn(started) - stopsIn(families["grpc_server_handled_total"]), nil
}

func stopsIn(family *dto.MetricFamily) (count int) {
	isStop := func(l *dto.LabelPair) bool { return l.GetName() == "grpc_method" && l.GetValue() == "StopContainer" }
	for _, series := range family.GetMetric() {
		if slices.ContainsFunc(series.GetLabel(), isStop) {
			count += int(series.GetCounter().GetValue())
		}
	}
	return count
}
