package explain

import (
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
)

// choosing tries the pod with berth choosing its devices, where a kubelet does.
func (h *search) choosing() *Remedy {
	before := h.Placer
	claiming, hasClaims := before.(allocate.Placer)
	following, ok := before.(*decide.Decider)
	if hasClaims {
		following, ok = claiming.Follower.(*decide.Decider)
	}
	if !ok || !following.FollowsKubelet() {
		return nil
	}
	own := following.WithDevicesBy(decide.ByBerth)
	h.Placer = allocate.For(own, own, claiming.Books, claiming.Site)
	defer func() { h.Placer = before }()
	if !h.admits(h.state, h.request) {
		return nil
	}
	setting := Setting{InFlag, "--devices-by", string(decide.ByBerth)}
	remedy := &Remedy{Kind: ChooseDevices, Message: "let berth choose the devices", Settings: []Setting{setting}}
	if !h.admitsFromTheStart(*h.state.Policy(), h.request) {
		remedy.Message += earlierPodsStay
	}
	return remedy
}
