// Package apiserver is berth's side of the Kubernetes API server: it follows the
// pods of one Kubernetes node, and tells their owners how they were placed.
//
// It uses client-go's plain REST client. The typed clients would triple the
// time that every berth command takes to start.
package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/berth/berth/internal/k8s/machinestate"
)

// callTimeout bounds a call, and the wait for a watch to open.
const callTimeout = time.Minute

// Client reaches the API server on behalf of one Kubernetes node.
type Client struct {
	// Node is the name of the Kubernetes node.
	Node string
	// Core, Topology and Machines are the API groups that berth uses.
	Core, Topology, Machines *rest.RESTClient
}

// LoadConfig reads a kubeconfig file or, for "", the service account of the pod
// that this process runs in.
func LoadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// New returns a client that connects when it is first used.
func New(config *rest.Config, node string) (*Client, error) {
	core, coreErr := Group(*config, "/api", corev1.SchemeGroupVersion,
		&corev1.Pod{}, &corev1.PodList{}, &corev1.Event{}, &corev1.Node{}, &corev1.NodeList{},
		&corev1.Binding{}, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{})
	machines, machinesErr := Group(*config, "/apis", machinestate.GroupVersion, &machinestate.MachineState{}, &machinestate.MachineStateList{})
	topology, err := Group(*config, "/apis", v1alpha2.SchemeGroupVersion, &v1alpha2.NodeResourceTopology{})
	if err := cmp.Or(coreErr, machinesErr, err); err != nil {
		return nil, fmt.Errorf("API server %s: %w", config.Host, err)
	}
	return &Client{node, core, topology, machines}, nil
}

// Group returns a client for one API group, whose objects are of these kinds.
func Group(config rest.Config, path string, version schema.GroupVersion, kinds ...runtime.Object) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, kinds...)
	metav1.AddToGroupVersion(scheme, version)
	config.APIPath, config.GroupVersion = path, &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = "berth"
	config.QPS = -1 // The callers pace themselves.
	return rest.RESTClientFor(&config)
}

// Do makes one attempt at a request. What client-go would log is in the result's error.
func Do(ctx context.Context, request *rest.Request) rest.Result {
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), callTimeout)
	defer cancel()
	return request.MaxRetries(0).Do(ctx)
}
