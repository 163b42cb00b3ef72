package allocate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// largeHost has 8 nodes, each with a GPU and 16 virtual functions. Those are on two rails, and the GPU on one of them.
func largeHost(policy placement.TopologyPolicy, devices string, containers int) (*placement.State, Placer, placement.Request) {
	var gpus, nics []string
	for i := range 128 {
		attributes := fmt.Sprintf("attributes: {numaNode: {int: %d}, t/rail: {int: %d}, t/half: {int: %d}}", i/16, i/8, i%2)
		if nics = append(nics, fmt.Sprintf("{name: n%d, %s}", i, attributes)); i%16 == 15 {
			gpus = append(gpus, fmt.Sprintf("{name: g%d, %s}", i/16, attributes))
		}
	}
	c := NewCatalog()
	for driver, list := range map[string][]string{"gpu": gpus, "nic": nics} {
		must(0, read(c, fmt.Sprintf(`
- {kind: DeviceClass, metadata: {name: %s}, spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}}
- {kind: ResourceSlice, metadata: {name: %[1]s}, spec: {driver: %[1]s, nodeName: w, pool: {name: w}, devices: [%s]}}
- {kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {%s}}}}`, driver, strings.Join(list, ", "), devices)))
	}
	var claims, specs []string
	for i := range containers {
		claims = append(claims, fmt.Sprintf("{name: c%d, resourceClaimTemplateName: t}", i))
		specs = append(specs, fmt.Sprintf("{name: c%d, resources: {limits: {cpu: 10, memory: 1Gi}, claims: [{name: c%[1]d}]}}", i))
	}
	machine, _, err := topology.Load("sockets=8,cores=128,memory=1Ti")
	settings := placement.DefaultPolicy()
	settings.Topology = policy
	site := c.Site(Node("w"), must(machine, err))
	d := decide.New(decide.Joint, nil)
	return must(placement.NewState(machine, settings, nil)), For(d, d, NewBooks(), func() *Site { return site }),
		attached(c, fmt.Sprintf("{metadata: {name: p}, spec: {resourceClaims: [%s], containers: [%s]}}", strings.Join(claims, ", "), strings.Join(specs, ", ")))
}

func gpusAndNICs(gpus, nics int, constraint string) string {
	return fmt.Sprintf("requests: [{name: gpu, exactly: {deviceClassName: gpu, count: %d}}, {name: nic, exactly: {deviceClassName: nic, count: %d}}], constraints: [%s]", gpus, nics, constraint)
}

var largeCases = []struct {
	name, devices string
	policy        placement.TopologyPolicy
	containers    int
	// copies fit, and the next has the reason.
	copies int
	reason placement.Reason
}{
	{"GPU", "requests: [{name: gpu, exactly: {deviceClassName: gpu}}]", placement.TopologySingleNode, 1, 8, "OutOfgpu"},
	{"GPU and NICs on a rail", gpusAndNICs(1, 4, "{matchAttribute: t/rail}"), placement.TopologySingleNode, 1, 8, "OutOfgpu"},
	{"eight such containers", gpusAndNICs(1, 4, "{matchAttribute: t/rail}"), placement.TopologySingleNode, 8, 1, "OutOfgpu"},
	{"four GPUs and 16 NICs", gpusAndNICs(4, 16, "{matchAttribute: t/half}"), placement.TopologyRestricted, 1, 2, "OutOfgpu"},
	{"NICs on different rails", gpusAndNICs(2, 6, "{distinctAttribute: t/rail, requests: [nic]}"), placement.TopologyBestEffort, 1, 4, "OutOfgpu"},
	{"too many rails for a node", gpusAndNICs(1, 3, "{distinctAttribute: t/rail, requests: [nic]}"), placement.TopologySingleNode, 1, 0, placement.TopologyAffinityError},
	{"too many for a rail", gpusAndNICs(1, 9, "{matchAttribute: t/rail}"), placement.TopologyBestEffort, 1, 0, "OutOfgpu"},
	// Kubernetes' allocator tries every set of NICs before it knows that no two GPUs match.
	{"no two GPUs on a rail", "requests: [{name: nic, exactly: {deviceClassName: nic, count: 12}}, {name: gpu, exactly: {deviceClassName: gpu, count: 2}}], " +
		"constraints: [{matchAttribute: t/rail, requests: [gpu]}]", placement.TopologyBestEffort, 1, 0, "OutOfnic"},
	{"past the budget", "requests: [{name: nic, exactly: {deviceClassName: nic, count: 17}}], constraints: [{distinctAttribute: t/rail}]",
		placement.TopologyBestEffort, 1, 0, placement.SearchLimit},
}

func TestOnALargeHost(t *testing.T) {
	for _, c := range largeCases {
		t.Run(c.name, func(t *testing.T) {
			s, placer, r := largeHost(c.policy, c.devices, c.containers)
			for i := 0; ; i++ {
				r.UID += "+"
				change, err := placer.Place(s, r)
				if err != nil {
					if i != c.copies || decide.Reason(decide.RefusalIn(err)) != c.reason {
						t.Errorf("after %d copies: %v", i, err)
					}
					return
				}
				if must(0, s.Apply(change)); change.Grant.Unproven || len(change.Grant.Notes) > 0 {
					t.Errorf("copy %d: unproven %t, %q", i, change.Grant.Unproven, change.Grant.Notes)
				}
			}
		})
	}
}

func BenchmarkClaims(b *testing.B) {
	for _, c := range largeCases {
		for _, firstFit := range []bool{false, true} {
			b.Run(c.name+map[bool]string{false: "/berth", true: "/first fit"}[firstFit], func(b *testing.B) {
				s, placer, r := largeHost(c.policy, c.devices, c.containers)
				placer.FirstFit = firstFit
				for b.Loop() {
					_, _ = placer.Place(s, r)
				}
			})
		}
	}
}
