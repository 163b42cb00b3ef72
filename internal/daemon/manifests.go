package daemon

import (
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/nri"
)

// manifestOf returns what the API server has on a sandbox's pod, or nil. Anyone can call
// a pod a mirror, and admission can change a true one, so that must agree with the sandbox.
func (p *parts) manifestOf(sandbox *nri.Pod) *apiserver.Pod {
	if pod := p.manifests.Get(sandbox.UID); pod != nil || sandbox.FromAPI() {
		return pod
	}
	mirror := p.manifests.Mirror(sandbox.Namespace, sandbox.Name, sandbox.UID)
	if mirror == nil || mirror.Status.QOSClass != "" && string(mirror.Status.QOSClass) != string(sandbox.QoS) {
		return nil
	}
	return mirror
}
