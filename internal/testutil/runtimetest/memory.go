package runtimetest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/placement"
)

// Meter implements daemon.Host.
func (h *Host) Meter() *memuse.Meter {
	return &memuse.Meter{Root: h.Dir + ".root", Cgroups: h.Cgroup("/")}
}

// SetInUse says how much the kernel cannot hand out, whoever has it. All else is free.
func (h *Host) SetInUse(use ...placement.Block) (err error) {
	write := func(file, text string) {
		file = filepath.Join(h.Meter().Root, file)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), replace(file, text))
	}
	for _, node := range h.present().Nodes {
		taken, folder := placement.Amounts{}, fmt.Sprintf("sys/devices/system/node/node%d/", node.ID)
		for _, block := range use {
			if block.Node == node.ID {
				taken[block.Resource] += block.Bytes
			}
		}
		for _, pages := range node.HugePages {
			pool := fmt.Sprintf("hugepages/hugepages-%dkB/", pages.PageBytes>>10)
			write(folder+pool+"free_hugepages", fmt.Sprintln(pages.Count-taken[placement.HugePages(pages.PageBytes)]/pages.PageBytes))
			write("sys/kernel/mm/"+pool+"resv_hugepages", "0\n")
			taken[placement.Memory] += pages.Count * pages.PageBytes
		}
		if node.MemoryBytes != nil {
			write(folder+"meminfo", fmt.Sprintf("Node %d MemFree: %d kB\n", node.ID, (*node.MemoryBytes-taken[placement.Memory])>>10))
		}
	}
	return err
}
