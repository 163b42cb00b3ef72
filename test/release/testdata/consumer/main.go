// Command consumer is someone else's module, which places a pod with berth.
package main

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/topology"
)

func main() {
	machine, _, err := topology.Load("sockets=2,nodes=2,cores=8,threads=2,memory=16Gi")
	check(err)
	manager, err := berth.Start(berth.Options{Machine: machine}, berth.Inventory{})
	check(err)
	defer manager.Stop()

	amounts := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("2Gi")}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "app", Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts}},
	}}}
	pod.UID, pod.Name = "4f1c", "db"
	request, err := kube.Request(pod)
	check(err)
	assignment, err := manager.Allocate(context.Background(), request, "app")
	check(err)
	nodes := machine.NodesOf(assignment.CPUs)
	fmt.Println(assignment.CPUs.Len(), "CPUs on", nodes.Len(), "node, with memory there:", nodes.Equal(assignment.MemoryNodes))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
