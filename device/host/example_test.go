//go:build unix

package host_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/device/host"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func Example() {
	// On a real machine this is /var/lib/kubelet/device-plugins, and Machine is left out.
	dir, err := os.MkdirTemp("", "plugins")
	check(err)
	defer os.RemoveAll(dir)
	machine, _, err := topology.Load("sockets=2,nodes=2,cores=8,threads=1,memory=16Gi")
	check(err)

	manager, err := berth.Start(berth.Options{
		Machine:      machine,
		DeviceSource: host.Source(host.Options{PluginDir: dir}),
	}, berth.Inventory{})
	check(err)
	defer manager.Stop()
	defer startVendorPlugin(dir).Stop()

	ctx := context.Background()
	pod := placement.Request{UID: "7be0", QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "train", Requests: placement.Amounts{placement.CPU: 2000, placement.Memory: 1 << 30, "example.com/gpu": 1}},
	}}
	assignment, err := manager.Allocate(ctx, pod, "train")
	check(err)
	check(manager.PreStart(ctx, pod.UID, "train"))
	fmt.Println("CPUs", assignment.CPUs, "node", assignment.MemoryNodes, "environment", assignment.RunOptions.Env)
	// Output: CPUs 4-5 node 1 environment map[VISIBLE_GPUS:gpu0]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// vendorPlugin has one GPU, on node 1. A real one is a program of its own.
type vendorPlugin struct {
	api.UnimplementedDevicePluginServer
}

func startVendorPlugin(dir string) *grpc.Server {
	listener, err := net.Listen("unix", filepath.Join(dir, "gpu.sock"))
	check(err)
	server := grpc.NewServer()
	api.RegisterDevicePluginServer(server, vendorPlugin{})
	go func() { _ = server.Serve(listener) }()

	conn, err := grpc.NewClient("unix://"+filepath.Join(dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer conn.Close()
	_, err = api.NewRegistrationClient(conn).Register(context.Background(),
		&api.RegisterRequest{Version: api.Version, Endpoint: "gpu.sock", ResourceName: "example.com/gpu"})
	check(err)
	return server
}

func (vendorPlugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (vendorPlugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	gpu := &api.Device{ID: "gpu0", Health: api.Healthy, Topology: &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: 1}}}}
	err := stream.Send(&api.ListAndWatchResponse{Devices: []*api.Device{gpu}})
	<-stream.Context().Done()
	return err
}

func (vendorPlugin) Allocate(_ context.Context, r *api.AllocateRequest) (*api.AllocateResponse, error) {
	env := map[string]string{"VISIBLE_GPUS": strings.Join(r.GetContainerRequests()[0].GetDevicesIds(), ",")}
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{Envs: env}}}, nil
}
