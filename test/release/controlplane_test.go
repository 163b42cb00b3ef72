//go:build release && linux

package release

import (
	"crypto/tls"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/controlplane"
)

const (
	namespace = "berth-system"
	chart     = "deploy/helm/berth"
	chartPods = "api/v1/namespaces/" + namespace + "/pods"
	// withScheduler is the least that installs one.
	withScheduler = "scheduler.enabled=true,scheduler.image.repository=kube-scheduler"
)

// admissionConfig limits a priority class as GKE does. GKE's are the two critical
// ones; this leaves the DaemonSet's default class to stand for all other clusters.
const admissionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ResourceQuota
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: ResourceQuotaConfiguration
    limitedResources:
    - {resource: pods, matchScopes: [{scopeName: PriorityClass, operator: In, values: [` + limitedClass + `]}]}
`

const limitedClass = "system-cluster-critical"

// controlPlane is where the chart is installed.
type controlPlane struct{ *controlplane.Cluster }

func startControlPlane(t *testing.T, flags ...string) controlPlane {
	return controlPlane{controlplane.Start(t, controlplane.Options{InMemory: true, ServerFlags: flags})}
}

// helmShell runs programs at the top of the checkout, with nothing of the user's own Helm.
func (c controlPlane) helmShell() shell {
	home := filepath.Join(c.Dir, "helm")
	return shell{T: c.T, Dir: source, Env: append([]string{"HOME=" + home, "XDG_CACHE_HOME=" + home}, c.Env...)}
}

func (c controlPlane) helm(args ...string) string {
	c.T.Helper()
	return c.helmShell().Run(controlplane.Tool(c.T, "helm"), append(args, "--namespace="+namespace)...)
}

// accountOf returns the user that a kubelet would make of one of the chart's pods.
func (c controlPlane) accountOf(pod corev1.Pod) controlplane.User {
	var token struct{ Status struct{ Token string } }
	check(c.T, c.Admin.Call(http.MethodPost, "api/v1/namespaces/"+namespace+"/serviceaccounts/"+pod.Spec.ServiceAccountName+"/token",
		"spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: "+pod.Name+"}}", &token))
	return c.User(pod.Name, token.Status.Token)
}

// submitChartPod has the API server judge a pod, as it would a controller's.
func (c controlPlane) submitChartPod(pod corev1.Pod) corev1.Pod {
	c.T.Helper()
	check(c.T, c.Admin.Call(http.MethodPost, chartPods, toJSON(pod), &pod))
	return pod
}

// prober checks no certificate, as a kubelet does not.
var prober = http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func (c controlPlane) awaitProbe(address string, probe *corev1.Probe) {
	c.T.Helper()
	eventually(c.T, probe.HTTPGet.Path, func() error {
		reply, err := prober.Get(strings.ToLower(string(probe.HTTPGet.Scheme)) + "://" + address + probe.HTTPGet.Path)
		if err != nil {
			return err
		}
		if reply.Body.Close(); reply.StatusCode != http.StatusOK {
			return errors.New(reply.Status)
		}
		return nil
	})
}
