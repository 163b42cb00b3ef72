package explain

import "github.com/berth/berth/internal/decide"

// choosing tries the pod with berth choosing its devices, where a kubelet does.
func (h *search) choosing() *Remedy {
	following, ok := h.Placer.(*decide.Decider)
	if !ok || !following.FollowsKubelet() {
		return nil
	}
	h.Placer = following.WithDevicesBy(decide.ByBerth)
	defer func() { h.Placer = following }()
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
