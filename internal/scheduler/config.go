package scheduler

import (
	"fmt"
	"strconv"
)

// Config returns the KubeSchedulerConfiguration that goes with an extender on an address.
// kubeconfig is "" for the service account of kube-scheduler's own pod.
func Config(name, address, kubeconfig string) string {
	return fmt.Sprintf(`apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: %s
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: %s
# Sampling comes before the extender, and could hide the one machine that fits.
percentageOfNodesToScore: 100
podMaxBackoffSeconds: 5
profiles:
  - schedulerName: %s
extenders:
  - urlPrefix: %s
    filterVerb: %s
    bindVerb: %s
    preemptVerb: %s
    nodeCacheCapable: true
    # Otherwise kube-scheduler binds a pod itself when berth has refused to.
    ignorable: false
    httpTimeout: 30s
`, strconv.Quote(kubeconfig), strconv.Quote(name+"-scheduler"), strconv.Quote(name), strconv.Quote("http://"+address), filterVerb, bindVerb, preemptVerb)
}
