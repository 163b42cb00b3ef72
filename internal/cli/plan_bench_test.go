package cli

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const benchMachine = "sockets=2,cores=32,threads=2,memory=256Gi"

// watchStream has some number of pods at a time. benchMachine holds about 20.
func watchStream(events, atOnce int) string {
	const event = `{"type":%q,"object":{"kind":"Pod","metadata":{"name":"p%d","uid":"u%[2]d"},"spec":{"containers":` +
		`[{"name":"app","image":"app","resources":{"limits":{"cpu":"%d","memory":"2Gi"}}}]}}}` + "\n"
	var stream strings.Builder
	for i := range events / 2 {
		fmt.Fprintf(&stream, event, "DELETED", i-atOnce, 1)
		fmt.Fprintf(&stream, event, "ADDED", i, 1+i%5)
	}
	return stream.String()
}

func benchmarkPlan(b *testing.B, input string, want int, args ...string) {
	for b.Loop() {
		if status := Main(append([]string{"plan", "-f", "-", "-o", "json"}, args...), strings.NewReader(input), io.Discard, io.Discard); status != want {
			b.Fatalf("exit status %d", status)
		}
	}
}

// BenchmarkPlan replays watch streams. In a crowded one, over half of the pods are refused.
func BenchmarkPlan(b *testing.B) {
	for _, events := range []int{100_000, 1_000_000} {
		for _, placement := range []string{"joint", "kubelet"} {
			args := []string{"--machine", benchMachine, "--placement", placement}
			name := fmt.Sprintf("%d-events/%s/", events, placement)
			b.Run(name+"roomy", func(b *testing.B) { benchmarkPlan(b, watchStream(events, 16), exitOK, args...) })
			b.Run(name+"crowded", func(b *testing.B) { benchmarkPlan(b, watchStream(events, 64), exitRefused, args...) })
		}
	}
}

// BenchmarkFleet offers 30,000 pods, nearly all different, to 1,000 machines, which hold most of them.
func BenchmarkFleet(b *testing.B) {
	const container = `{"name":"c%d","resources":{"limits":{"cpu":"%d","memory":"%dMi"}}}`
	random := rand.New(rand.NewPCG(1, 1))
	var pods strings.Builder
	pods.WriteString(`{"kind":"DaemonSet","metadata":{"name":"agent"},"spec":{"template":{"spec":{"containers":[{"name":"a","resources":{"requests":{"cpu":"200m"}}}]}}}}`)
	for i := range 30_000 {
		var containers []string
		for c := range max(random.IntN(3), 1) {
			containers = append(containers, fmt.Sprintf(container, c, 1+random.IntN(6), 256+random.IntN(24_000)))
		}
		init := ""
		if i%7 == 0 {
			init = fmt.Sprintf(container, 9, 1, 512)
		}
		fmt.Fprintf(&pods, "\n"+`{"kind":"Pod","metadata":{"name":"p%d"},"spec":{"initContainers":[%s],"containers":[%s]}}`, i, init, strings.Join(containers, ","))
	}
	for _, policy := range []string{"best-effort", "restricted", "single-numa-node"} {
		config := filepath.Join(b.TempDir(), "config.yaml")
		text := "{apiVersion: berth/v1, kind: Config, reservedSystemCPUs: '0,64', systemReserved: {memory: 1Gi}, " +
			"reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}], topologyManagerPolicy: " + policy + "}"
		if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
			b.Fatal(err)
		}
		for _, placement := range []string{"joint", "kubelet"} {
			b.Run(placement+"/"+policy, func(b *testing.B) {
				benchmarkPlan(b, pods.String(), exitRefused, "--machine", "sockets=2,nodes=4,cores=64,threads=2,memory=512Gi",
					"--count", "1000", "--config", config, "--placement", placement)
			})
		}
	}
}
