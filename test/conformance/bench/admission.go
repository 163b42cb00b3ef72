package main

import (
	"fmt"
	"os"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
)

// row is a scene, and how many times the kubelet's speed each placement is to
// have there. Zero sets no target.
type row struct {
	scene
	joint, kubelet float64
}

func twoEach(nodes int, policy placement.TopologyPolicy, kinds int) scene {
	return scene{Nodes: nodes, Policy: policy, Kinds: kinds, PerNode: 2}
}

var admissionRows = []row{
	{twoEach(2, placement.TopologySingleNode, 0), 10, 0},
	{twoEach(2, placement.TopologySingleNode, 1), 10, 0},
	{twoEach(2, placement.TopologyBestEffort, 2), 10, 0},
	{twoEach(4, placement.TopologyBestEffort, 2), 0, 0},
	{twoEach(8, placement.TopologyNone, 1), 0, 20},
	{twoEach(8, placement.TopologySingleNode, 1), 100, 20},
	{twoEach(8, placement.TopologySingleNode, 2), 100, 20},
	{twoEach(8, placement.TopologyRestricted, 1), 0, 20},
	{twoEach(8, placement.TopologyBestEffort, 1), 0, 20},
	{twoEach(8, placement.TopologyBestEffort, 2), 100_000, 20},
	{twoEach(16, placement.TopologySingleNode, 2), 0, 0},
	{twoEach(16, placement.TopologyBestEffort, 2), 0, 0},
}

var diskRows = []row{
	{scene: twoEach(2, placement.TopologySingleNode, 0)},
	{scene: twoEach(2, placement.TopologyBestEffort, 2)},
	{scene: twoEach(8, placement.TopologySingleNode, 1)},
}

func printAdmission(s settings) error { return printRows(s, admissionRows, "") }

func printDisk(s settings) error {
	dir, err := os.MkdirTemp(s.disk, "berth-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Printf("With the state in %s:\n\n", s.disk)
	return printRows(s, diskRows, dir)
}

func printRows(s settings, rows []row, disk string) error {
	printHead("Nodes", "Policy", "Kinds of device", "The kubelet", "`joint`", "Times as fast", "`--placement kubelet`", "Times as fast")
	for _, r := range rows {
		var costs [3]cost
		for i, how := range []berth.Placement{"", berth.Joint, berth.Kubelet} {
			var err error
			if costs[i], err = (job{r.scene, how, s.each, s.limit, disk}).measure(); err != nil {
				return err
			}
		}
		printRow(fmt.Sprint(r.Nodes), string(r.Policy), fmt.Sprint(r.Kinds), costs[0].String(),
			costs[1].String(), ratio(costs[0], costs[1], r.joint), costs[2].String(), ratio(costs[0], costs[2], r.kubelet))
	}
	return nil
}

func (c cost) String() string {
	if c.Cut {
		return "over " + duration(float64(c.Time))
	}
	return duration(float64(c.Time)) + ", " + size(float64(c.Bytes))
}

func ratio(theirs, ours cost, target float64) string {
	times := float64(theirs.Time) / float64(ours.Time)
	text := rounded(times)
	if theirs.Cut {
		text = "over " + text
	}
	if target == 0 {
		return text
	}
	return fmt.Sprintf("%s (%s %s)", text, verdict(times >= target && !ours.Cut), rounded(target))
}
