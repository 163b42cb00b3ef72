package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/host/kubeletdir"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

const kubeletTimeout = 3 * time.Second

// checkDevices says who chooses the devices that the kubelet has.
func (e *exam) checkDevices(ctx context.Context, socket string) {
	devices, err := kubeletDevices(ctx, e.path(socket))
	if err != nil {
		e.say(Skipped, "the kubelet does not say on "+socket+" which devices it has; it must be running, and this user be root", "")
		return
	}
	for _, cost := range kubeletdir.Unchosen(devices, e.choose) {
		e.say(Note, cost, "Let berth choose: "+kubeletdir.ChooseRemedy+".")
	}
	for _, resource := range slices.Sorted(maps.Keys(e.choose)) {
		if slices.ContainsFunc(devices, func(d placement.Device) bool { return d.Resource == resource }) {
			e.say(OK, fmt.Sprintf("the kubelet has devices of %s, which the config has berth choose", resource), "")
		} else {
			e.say(Note, fmt.Sprintf("chooseDevices names %s, of which the kubelet has no healthy device", resource),
				"If this machine has such devices, check the name and start their plugin.")
		}
	}
}

func kubeletDevices(ctx context.Context, socket string) ([]placement.Device, error) {
	client, err := podresources.NewClient(socket)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	return client.Devices(ctx)
}
