//go:build lab

package cluster

import (
	"context"
	"fmt"
	"net"
	"os"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	driverName   = "dra.example.com"
	driverSocket = KubeletDir + "/plugins_registry/" + driverName + ".sock"
	resourceAPI  = "/apis/resource.k8s.io/v1/"
)

// StartDRADriver runs a driver until the test ends. devices gives each device's attributes, as JSON.
// A container finds the name of the one that it has claimed in the variable DEVICES_claimed.
func (c *Cluster) StartDRADriver(devices map[string]string) {
	c.t.Helper()
	listed, specified := "", ""
	for name, attributes := range devices {
		listed += fmt.Sprintf(`,{"name": %q, "attributes": %s}`, name, attributes)
		specified += fmt.Sprintf(`,{"name": %q, "containerEdits": {"env": ["DEVICES_claimed=%[1]s"]}}`, name)
	}
	const spec = "/var/run/cdi/" + driverName + ".json"
	c.replace(spec, fmt.Sprintf(`{"cdiVersion": "0.5.0", "kind": "%s/device", "devices": [%s]}`, driverName, specified[1:]))
	c.createObject(resourceAPI+"resourceslices", driverName, "ResourceSlice",
		fmt.Sprintf(`{"driver": %q, "nodeName": %q, "pool": {"name": %[2]q, "generation": 1, "resourceSliceCount": 1}, "devices": [%s]}`, driverName, NodeName, listed[1:]))

	listener, err := net.Listen("unix", driverSocket)
	c.check(err)
	server := grpc.NewServer()
	registerapi.RegisterRegistrationServer(server, draDriver{})
	drapb.RegisterDRAPluginServer(server, draDriver{})
	go server.Serve(listener) //nolint:errcheck // No pod with a claim would start.
	c.t.Cleanup(func() {
		server.Stop()
		c.check(os.Remove(spec))
	})
}

func (c *Cluster) createObject(collection, name, kind, spec string) {
	c.t.Helper()
	object := fmt.Appendf(nil, `{"apiVersion": "resource.k8s.io/v1", "kind": %q, "metadata": {"name": %q}, "spec": %s}`, kind, name, spec)
	c.check(c.API.Post().AbsPath(collection).Body(object).Do(context.Background()).Error())
	c.t.Cleanup(func() { c.API.Delete().AbsPath(collection, name).Do(context.Background()) })
}

// RunClaiming runs a pod whose first container claims a device, which it allocates as a scheduler would.
// A device can be claimed once in a test.
func (c *Cluster) RunClaiming(pod *corev1.Pod, device string) {
	c.t.Helper()
	const claims = resourceAPI + "namespaces/" + Namespace + "/resourceclaims"
	c.createObject(claims, device, "ResourceClaim", `{"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "any"}}]}}`)
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: &device}}
	pod.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "device"}}
	c.Create(pod)
	status := fmt.Appendf(nil, `{"status": {"reservedFor": [{"resource": "pods", "name": %q, "uid": %q}],
		"allocation": {"devices": {"results": [{"request": "r", "driver": %q, "pool": %q, "device": %q}]}}}}`,
		pod.Name, c.Get(pod.Name).UID, driverName, NodeName, device)
	c.check(c.API.Patch(types.MergePatchType).AbsPath(claims, device, "status").Body(status).Do(context.Background()).Error())
	c.WaitRunning(pod.Name)
}

// draDriver knows a claim's device by the claim's name.
type draDriver struct {
	registerapi.UnimplementedRegistrationServer
	drapb.UnimplementedDRAPluginServer
}

func (draDriver) GetInfo(context.Context, *registerapi.InfoRequest) (*registerapi.PluginInfo, error) {
	return &registerapi.PluginInfo{Type: registerapi.DRAPlugin, Name: driverName, SupportedVersions: []string{drapb.DRAPluginService}}, nil
}

func (draDriver) NotifyRegistrationStatus(context.Context, *registerapi.RegistrationStatus) (*registerapi.RegistrationStatusResponse, error) {
	return &registerapi.RegistrationStatusResponse{}, nil
}

func (draDriver) NodePrepareResources(_ context.Context, request *drapb.NodePrepareResourcesRequest) (*drapb.NodePrepareResourcesResponse, error) {
	prepared := map[string]*drapb.NodePrepareResourceResponse{}
	for _, claim := range request.Claims {
		prepared[claim.Uid] = &drapb.NodePrepareResourceResponse{Devices: []*drapb.Device{{
			RequestNames: []string{"r"}, PoolName: NodeName, DeviceName: claim.Name, CdiDeviceIds: []string{driverName + "/device=" + claim.Name},
		}}}
	}
	return &drapb.NodePrepareResourcesResponse{Claims: prepared}, nil
}

func (draDriver) NodeUnprepareResources(_ context.Context, request *drapb.NodeUnprepareResourcesRequest) (*drapb.NodeUnprepareResourcesResponse, error) {
	done := map[string]*drapb.NodeUnprepareResourceResponse{}
	for _, claim := range request.Claims {
		done[claim.Uid] = &drapb.NodeUnprepareResourceResponse{}
	}
	return &drapb.NodeUnprepareResourcesResponse{Claims: done}, nil
}
