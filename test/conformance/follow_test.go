package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// TestDevicesByKubelet has real managers that pin nothing choose devices, beside the
// prediction that `plan --devices-by kubelet` makes on a state in which berth pins.
func TestDevicesByKubelet(t *testing.T) {
	needManagers(t)
	counts := tally{}
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		if err := follow(dice{rand.New(rand.NewPCG(seed, 1))}, counts); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
	t.Log(counts)
	if *histories >= 200 && min(counts["same devices"], counts["same rejection"]) < 20 {
		t.Errorf("too few pods were compared: %v", counts)
	}
}

func follow(d dice, counts tally) (err error) {
	config := d.node()
	config.PreferLowest = true
	k := config.Kubelet
	k.CPUManagerPolicy, k.CPUManagerPolicyOptions = "none", nil
	k.MemoryManagerPolicy, k.ReservedMemory = "None", nil
	p, err := startPair(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.real.Close()) }()
	policy := *p.state.Policy()
	policy.CPU, policy.Memory = placement.CPUStatic, placement.MemoryStatic
	p.state = must(p.state.With(p.state.Machine(), policy, p.state.AllDevices()))
	following := decide.New(decide.Joint, nil).WithDevicesBy(decide.ByKubelet)

	var running []*v1.Pod
	for event := range eventsEach {
		if len(running) > 0 && d.chance(25) {
			p.real.Delete(running[0].UID)
			p.apply(following.Release(p.state, placement.PodUID(running[0].UID)))
			running = running[1:]
		}
		pod := defaulted(d.pod(fmt.Sprint("p", event), &config))
		mine := must(replay.Admit(p.state, following, must(kube.Request(pod))))
		if mine.Refusal != nil && !strings.HasPrefix(mine.Refusal.Message, "the kubelet rejects") {
			continue
		}
		remarks, err := p.compareChoice(pod, &mine, counts)
		if err != nil && strings.Contains(remarks, randomDevices) && reusesDevices(pod) {
			counts["history ended by a random choice of devices"]++
			return nil
		} else if err != nil {
			return fmt.Errorf("adding %s: %w", pod.Name, err)
		}
		if mine.Grant != nil {
			running = append(running, pod)
		}
	}
	return nil
}

// compareChoice offers the real managers a pod that berth has admitted, or expects them to reject.
func (p *pair) compareChoice(pod *v1.Pod, mine *replay.Decision, counts tally) (remarks string, err error) {
	result := p.real.Admit(pod)
	if result.Admit {
		result = p.real.Fit(pod)
	}
	reason := string(decide.Reason(mine.Refusal))
	if mine.Refusal != nil {
		remarks = mine.Refusal.Message
	} else {
		remarks = strings.Join(mine.Grant.Notes, "; ")
	}
	switch {
	case result.Reason != reason && (!isOutOfScalar(result.Reason) || !isOutOfScalar(reason)):
		return remarks, fmt.Errorf("the kubelet says %q (%s), berth %q (%s)", result.Reason, result.Message, reason, remarks)
	case !result.Admit:
		counts["same rejection"]++
		p.real.Delete(pod.UID)
		return remarks, nil
	case namesDevices(mine.Grant):
		counts["same devices"]++
	}
	defer p.real.Run(pod)
	return remarks, p.compareContainers(mine.Grant, func(c placement.ContainerGrant) string {
		return p.describe(placement.ContainerGrant{Devices: c.Devices})
	})
}

func namesDevices(g *placement.Grant) bool {
	return slices.ContainsFunc(g.Containers, func(c placement.ContainerGrant) bool { return len(c.Devices) > 0 })
}
