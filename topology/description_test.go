package topology

import (
	"fmt"
	"strings"
	"testing"
)

func TestDescription(t *testing.T) {
	got(Load("sockets=2,nodes=4,cores=4,threads=2,memory=4Gi,hugepages-2Mi=12Mi")).has(t,
		"cpus:0-7,sockets:[0-1,4-5,2-3,6-7],cores:[0,4,1,5,2,6,3,7],l3:[0,4,1,5,2,6,3,7]",
		"{id:1,cpus:1,5,memoryBytes:1073741824,hugepages:[{pageBytes:2097152,count:2}],distances:[12,10,21,21]}",
		"count:1}],distances:[21,21,12,10]}],memoryBytes:4294967296,l3Ids:[-1,-1,-1,-1]").warns(t)
	got(Load("cores=2 threads=2 siblings=adjacent l3=2")).has(t, "cores:[0-1,2-3],l3:[0-1,2-3],numaNodes:[{id:0,cpus:0-3,distances:[10]}]}").
		warns(t, "--machine-memory")
	read("# Half empty\nnodes=2\ncores=2 # few\nhugepages-1Gi=1\nmemory=0:1.5GiB\n").
		has(t, "memoryBytes:0,hugepages:[{pageBytes:1073741824,count:0}]", "memoryBytes:1610612736,hugepages:[{pageBytes:1073741824,count:1}]")
}

func TestBadDescription(t *testing.T) {
	for text, want := range map[string]string{
		"sokets=2,cores=2":           `did you mean "sockets"?`,
		"sockets=2":                  "cores is missing",
		"sockets=2,cores=3":          "3 cores do not divide evenly among 2 sockets",
		"cores=2,cores=2":            "given twice",
		"cores=0":                    "from 1 to",
		"cores=8192,threads=2":       "above the limit of 8192",
		"cores=2048,nodes=2048":      "above the limit of 1024",
		"cores=2,memory=512":         "as in 512Gi",
		"cores=2,memory=1e9":         "not an amount",
		"cores=2,memory=2Pi":         "above the limit",
		"cores=2,memory=1Gi:1Gi":     "2 amounts for 1 nodes",
		"cores=2,hugepages-3Mi=1":    "power of two",
		"cores=2,hugepages-2Mi=3Mi":  "whole number of pages",
		"cores=2,gpus=1025":          "limit of 1024",
		"cores=2,gpus=two":           "want a total",
		"cores=2,nics=1:1":           "2 counts for 1 nodes",
		"cores=2,gpus=1,switches=2":  "one is empty",
		"cores=2,gpu=1":              `did you mean "gpus"?`,
		"cores=2,gpu-vendor=nvida":   `did you mean "nvidia"?`,
		"no-such-folder/cores=2.xml": "machine no-such-folder/cores=2.xml: ",
	} {
		got(Load(text)).fails(t, want)
	}
}

func TestSuppliedMemory(t *testing.T) {
	with := func(memory, text string) reading { return got(Options{Memory: memory}.Read(strings.NewReader(text))) }
	with("4Gi,hugepages-1Gi=2Gi", lscpuParsable).
		has(t, "{id:8,cpus:1,3,memoryBytes:2147483648,hugepages:[{pageBytes:1073741824,count:1}]}").warns(t, "no distances")
	with("hugepages-2Mi=0:7", cadvisorJSON).has(t, "memoryBytes:4096,hugepages:[{pageBytes:2097152,count:7}]").warns(t, "more hugepages than memory")
	with("memory=4Gi", fixture(t, "hwloc-v2.xml")).has(t, "{id:2,cpus:1,3,memoryBytes:2147483648", "{id:5,cpus:,memoryBytes:4294967296")
	with("cores=2", lscpuParsable).fails(t, "--machine-memory: unknown key")
}

func TestDescribedDevices(t *testing.T) {
	for text, want := range map[string]string{
		"nodes=2,gpus=2,nics=4,switches=2":      "0:G@02 0:N@02 0:N@02 1:G@0a 1:N@0a 1:N@0a",
		"nodes=4,gpus=0:2:0:1,nics=2":           "1:G 1:G 1:N 3:G 3:N",
		"nodes=4,nics=2":                        "0:N 2:N",
		"nodes=2,gpus=3:1,switches=2:0":         "0:G@02 0:G@02 0:G@08 1:G",
		"nodes=2,gpus=0:1,nics=1:0,switches=2":  "0:N@02 1:G@06",
		"nodes=1,gpus=0,nics=0,gpu-vendor=amd,": "",
	} {
		m, _, err := Load("cores=4," + text)
		if err != nil {
			t.Fatal(err)
		}
		var words []string
		for _, d := range m.PCI {
			word := fmt.Sprint(*d.Node, ":", map[string]string{"0302": "G", "0207": "N"}[d.Class])
			if len(d.Bridges) > 1 {
				word += "@" + string(d.Bridges[1][5:7])
			}
			words = append(words, word)
		}
		if got := strings.Join(words, " "); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	got(Load("cores=1,gpus=1024,nics=1024,switches=1024,gpu-vendor=amd")).has(t, "vendor:1002", "rdma:[mlx5_1023]")
}
