//go:build !linux

package cdi

import "github.com/berth/berth/topology"

func addressOfNode(string) topology.PCIAddress { return "" }
