package topology

import (
	"strings"
	"testing"
)

const (
	minimalJSON = `{"cpus": "0-3", "sockets": ["0,2", "1,3"], "cores": ["0,2", "1,3"],
"l3": ["0,2", "1,3"],
"numaNodes": [{"id": 0, "cpus": "0,2", "memoryBytes": 8192, "distances": [10, 21]},
              {"id": 1, "cpus": "1,3", "memoryBytes": 0, "distances": [22, 10]}]}`
	cadvisorJSON = `{"num_cores": 4, "memory_capacity": 9000, "topology": [
{"node_id": 8, "memory": 4096, "distances": [21, 10], "caches": [{"id": 1, "level": 3}],
 "cores": [{"thread_ids": [2, 3], "socket_id": 4, "uncore_caches": null}]},
{"node_id": 0, "memory": 4194304, "distances": [10, 21], "hugepages": [{"page_size": 1048576, "num_pages": 0}, {"page_size": 2048, "num_pages": 1}],
 "cores": [{"thread_ids": [1], "socket_id": 5, "uncore_caches": [{"id": 6, "level": 3}]},
           {"thread_ids": [0], "socket_id": 5, "uncore_caches": [{"id": 7, "level": 3}]}]}]}`
)

func TestCadvisor(t *testing.T) {
	read(cadvisorJSON).has(t, "sockets:[0-1,2-3],cores:[0,1,2-3],l3:[0,1,2-3]",
		"{id:0,cpus:0-1,memoryBytes:4194304,hugepages:[{pageBytes:2097152,count:1},{pageBytes:1073741824,count:0}],distances:[10,21]}",
		"{id:8,cpus:2-3,memoryBytes:4096,distances:[21,10]}", "memoryBytes:9000,socketIds:[5,4],l3Ids:[7,6,-1]").warns(t)
	read(`{"topology": [{"node_id": 0, "memory": 0, "cores": [{"thread_ids": [0]}]}]}`).has(t, "[{id:0,cpus:0}]").warns(t, "memory")
	read(`{"topology": null}`).fails(t, "no node")
	read(strings.Replace(cadvisorJSON, "[2, 3]", "[-2]", 1)).fails(t, "topology[0].cores[0].thread_ids")
}

func TestEditedJSON(t *testing.T) {
	want := read(minimalJSON).has(t, "{id:1,cpus:1,3,memoryBytes:0,distances:[22,10]}").json(t)
	const groups = `{"cpus": "3,0-2", "sockets": ["3,1", "0,2"], "socketIds": [1, 0], "cores": ["1,3", "2, 0"], "l3": ["1,3", "0,2"],`
	for name, rows := range map[string][2]string{"by id": {"22,10", "10,21"}, "as listed": {"10,22", "21,10"}} {
		edited := groups + `"numaNodes": [{"id": 1, "cpus": "1,3", "memoryBytes": 0, "distances": [` + rows[0] +
			`]}, {"id": 0, "cpus": "0,2", "memoryBytes": 8192, "distances": [` + rows[1] + `]}]}`
		if have := read(edited).json(t); have != want {
			t.Errorf("distances %s:\n got %s\nwant %s", name, have, want)
		}
	}
	read(strings.Replace(minimalJSON, `"0-3"`, `"0-2", "offlineCPUs": "3", "pci": [{"address": "3B:00.0"}]`, 1)).
		has(t, "cores:[0,2,1]", "address:0000:3b:00.0").warns(t)
}

func TestBadJSON(t *testing.T) {
	for _, c := range []struct{ old, edit, want string }{
		{"numaNodes", "numaNode", `line 3: unknown field "numaNode" (did you mean "numaNodes"?)`},
		{"distances", "distance", `did you mean "distances"?`},
		{`8192`, `"8Gi"`, "line 3: numaNodes.memoryBytes: want a whole number"},
		{`8192`, `-1`, "node 0: memoryBytes -1"},
		{`"l3": ["0,2"`, `"l3": ["0-2"`, "l3: CPU 1 is listed twice"},
		{`"cores": ["0,2"`, `"cores": ["0"`, "cores: CPU 2 is missing"},
		{`"cores": ["0,2"`, `"cores": ["0-x"`, "cores[0]: bad id list"},
		{`"id": 1`, `"id": 0`, "node 0 is listed twice"},
		{`"id": 1`, `"id": 1, "memoryKind": "hmb"`, `did you mean "hbm"?`},
		{`"l3"`, `l3`, "line 2: not valid JSON"},
		{`"cpus": "0-3"`, `"kind": "Node"`, "Kubernetes object"},
		{`"l3": [`, `"pci": [` + strings.Repeat("{},", maxJSONObjects), "more than the limit"},
	} {
		read(strings.Replace(minimalJSON, c.old, c.edit, 1)).fails(t, c.want)
	}
}

func TestNodesAreRepaired(t *testing.T) {
	for name, c := range map[string]struct{ nodes, want, warning string }{
		"none":     {``, "[{id:0,cpus:0-3,memoryBytes:9}]", "no NUMA node"},
		"overlap":  {`{"id":0,"cpus":"0-3",M},{"id":1,"cpus":"2-3",M}`, "{id:0,cpus:0-1,", "several nodes claim CPUs 2-3"},
		"sibling":  {`{"id":0,"cpus":"0",M},{"id":1,"cpus":"2-3",M}`, "{id:0,cpus:0-1,", "CPUs 1 are in no node"},
		"lost":     {`{"id":1,"cpus":"2-3",M}`, "{id:0,cpus:0-1,memoryBytes:0}", "a node 0 without memory"},
		"split":    {`{"id":0,"cpus":"0",M},{"id":1,"cpus":"1-3",M}`, "cores:[0,1,2-3]", "split 2 cores into 3"},
		"distance": {`{"id":0,"cpus":"0-3",M,"distances":[10,20]}`, "memoryBytes:5}", "one entry for each"},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := strings.ReplaceAll(c.nodes, "M", `"memoryBytes":5`)
			read(`{"cpus":"0-3","sockets":["0-1","2-3"],"cores":["0-1","2-3"],"memoryBytes":9,"numaNodes":[`+nodes+`]}`).
				has(t, c.want).warns(t, c.warning)
		})
	}
}
