package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/device"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
)

// side is one of the things that are compared, with its state in files.
type side interface {
	admit(*v1.Pod) error
	release(*v1.Pod) error
	devices(pod *v1.Pod, kind string) ([]placement.DeviceID, error)
	close() error
}

var errRefused = errors.New("refused")

type kubeletSide struct{ *managers.Node }

func startKubelet(config managers.Config) (side, error) {
	node, err := managers.Start(config)
	return kubeletSide{node}, err
}

func (k kubeletSide) admit(pod *v1.Pod) error {
	if result := k.Admit(pod); !result.Admit {
		return errors.Join(errRefused, errors.New(result.Message))
	}
	return nil
}

func (k kubeletSide) release(pod *v1.Pod) error {
	k.Delete(pod.UID)
	return nil
}

func (k kubeletSide) devices(pod *v1.Pod, kind string) (ids []placement.DeviceID, _ error) {
	for _, id := range slices.Sorted(maps.Keys(k.Devices.GetDevices(string(pod.UID), pod.Spec.Containers[0].Name)[kind])) {
		ids = append(ids, placement.DeviceID(id))
	}
	return ids, nil
}

func (k kubeletSide) close() error { return k.Close() }

type berthSide struct{ *berth.Manager }

func startBerth(config berth.Config, how berth.Placement) (side, error) {
	const dir = managers.Dir + "/berth"
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	manager, err := berth.Start(berth.Options{
		Machine: config.Machine, Policy: config.Policy, Devices: config.Devices,
		Placement: how, StateDir: dir, DeviceAllocator: instantPlugin{},
	}, berth.Inventory{})
	return berthSide{manager}, err
}

// admit starts from the Pod, as the kubelet does.
func (b berthSide) admit(pod *v1.Pod) error {
	request, err := kube.Request(pod)
	if err == nil {
		_, err = b.Admit(context.Background(), request)
	}
	if _, refused := errors.AsType[*placement.Refusal](err); refused {
		return errors.Join(errRefused, err)
	}
	return err
}

func (b berthSide) release(pod *v1.Pod) error { return b.Release(placement.PodUID(pod.UID)) }

func (b berthSide) devices(pod *v1.Pod, kind string) ([]placement.DeviceID, error) {
	assignment, err := b.Assignment(placement.PodUID(pod.UID), pod.Spec.Containers[0].Name)
	return assignment.Devices[placement.Resource(kind)], err
}

func (b berthSide) close() error {
	b.Stop()
	return nil
}

// instantPlugin gives berth the same answer to store as the kubelet's plugins give it.
type instantPlugin struct{}

func (instantPlugin) Allocate(_ context.Context, _ placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	return device.RunOptions{Env: map[string]string{"FIRST_DEVICE": string(ids[0])}}, nil
}
