// Package kube turns what Kubernetes users write into what placement reads: a
// pod into a Request, a config file into a Policy, a list of devices into
// Devices. It follows Kubernetes 1.37 with its default feature gates.
package kube
