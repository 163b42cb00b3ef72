package placement

import "testing"

func TestEffectiveIsThePeak(t *testing.T) {
	cpu := func(role Role, milli int64) Container { return Container{Role: role, Requests: Amounts{CPU: milli}} }
	for want, r := range map[int64]Request{
		5000: {Containers: []Container{cpu(Init, 5000), cpu(Sidecar, 1000), cpu(App, 2000)}},
		6000: {Containers: []Container{cpu(Sidecar, 1000), cpu(Init, 5000), cpu(App, 2000)}},
		7250: {Containers: []Container{cpu(Sidecar, 1000), cpu(Init, 5000), cpu(App, 6000)}, Overhead: Amounts{CPU: 250}},
		8000: {Containers: []Container{cpu(App, 1000)}, PodLevel: Amounts{CPU: 8000}},
	} {
		if got := r.Effective(CPU); got != want {
			t.Errorf("%+v: got %d, want %d", r, got, want)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	for part, spoil := range map[string]func(*Request){
		"no UID":                  func(r *Request) { r.UID = "" },
		"no containers":           func(r *Request) { r.Containers = nil },
		"used twice":              func(r *Request) { r.Containers = append(r.Containers, r.Containers[0]) },
		"must come before":        func(r *Request) { r.Containers = append(r.Containers, Container{Name: "late", Role: Init}) },
		"-1 is outside":           func(r *Request) { r.Containers[0].Requests = Amounts{CPU: -1} },
		"whole number of pages":   func(r *Request) { r.Containers[0].Requests = Amounts{"hugepages-2Mi": 1 << 20} },
		"not name a page size":    func(r *Request) { r.Containers[0].Requests = Amounts{"hugepages-2048Ki": 1 << 21} },
		"named twice":             func(r *Request) { r.Containers[0].FixedDevices = map[Resource][]DeviceID{gpu: {"a", "a"}} },
		`did you mean "round-up"`: func(r *Request) { r.Intent.Cores = "roundup" },
	} {
		r := Request{UID: "pod", QoS: Guaranteed, Containers: []Container{{Name: "app"}}}
		if err := r.Validate(); err != nil {
			t.Fatal(err)
		}
		spoil(&r)
		wantError(t, r.Validate(), part)
	}
}

func TestResourceNamesAndAmounts(t *testing.T) {
	for bytes, name := range map[int64]Resource{64 << 10: "hugepages-64Ki", 2 << 20: "hugepages-2Mi", 16 << 30: "hugepages-16Gi"} {
		if HugePages(bytes) != name || name.PageBytes() != bytes {
			t.Errorf("%d is %s, and %s is %d", bytes, HugePages(bytes), name, name.PageBytes())
		}
	}
	for want, got := range map[string]string{
		"1 CPU": CPU.Phrase(1000), "4.5 CPUs": CPU.Phrase(4500), "2 example.com/gpu": gpu.Phrase(2),
		"0": Memory.Format(0), "1.5Gi": Memory.Format(3 << 29), "1.99Gi": Memory.Format(2*gi - 1), "1.06Ki": Memory.Format(1088),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
