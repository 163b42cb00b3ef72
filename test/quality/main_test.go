package main

import (
	"testing"

	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
)

func TestJointRefusesNothingThatFits(t *testing.T) {
	short := run{firstSeed: 1, seeds: 1, length: 100}
	var refused, kubeletWrong int
	for _, s := range scenarios() {
		j, err := short.replay(s, joint.New())
		if err != nil || j.wronglyRefused > 0 {
			t.Errorf("%s, %d nodes, %s, %s scope: %d refused pods fit; error: %v", s.mix.name, s.nodes, s.policy, s.scope, j.wronglyRefused, err)
		}
		refused += j.refused
		if s.nodes == 2 {
			k, err := short.replay(s, kubelet.New())
			if err != nil {
				t.Fatal(err)
			}
			kubeletWrong += k.wronglyRefused
		}
	}
	if refused == 0 || kubeletWrong == 0 {
		t.Errorf("the histories prove nothing: joint refused %d pods, and the kubelet %d that fit", refused, kubeletWrong)
	}
}
