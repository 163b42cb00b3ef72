package cdi

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/placement"
)

func load(t *testing.T, files map[string]string) *Specs {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	specs, err := Load([]string{dir, filepath.Join(dir, "missing")})
	if err != nil {
		t.Fatal(err)
	}
	return specs
}

func summary(specs *Specs, resource placement.Resource) string {
	var words []string
	for _, d := range specs.Devices()[resource] {
		words = append(words, strings.TrimSuffix(fmt.Sprint(d.ID, "@", d.PCI), "@"))
	}
	return strings.Join(words, " ")
}

const vendorSpec = `cdiVersion: 0.6.0
kind: example.com/gpu
containerEdits:
  env: [DRIVER=7, CARD=none]
devices:
- name: "0"
  annotations: {berth/pci: "3B:00.0"}
  containerEdits: {env: [CARD=0], deviceNodes: [{path: /dev/example0}]}
- name: "1"
  containerEdits: {env: [CARD=1], deviceNodes: [{path: /dev/example1}]}
- name: GPU-6f1c
  containerEdits: {deviceNodes: [{path: /dev/example0}]}
- name: both
  containerEdits: {deviceNodes: [{path: /dev/example0}, {path: /dev/example1}]}
- name: all
  containerEdits: {env: [CARD=all]}
`

func TestOtherNamesForADeviceAreLeftOut(t *testing.T) {
	windows := strings.ReplaceAll(vendorSpec, "\n", "\r\n")
	for _, text := range []string{vendorSpec, windows, "\ufeff" + windows, "---\n" + vendorSpec} {
		specs := load(t, map[string]string{"gpu.yaml": text})
		if got, want := summary(specs, "example.com/gpu"), "0@0000:3b:00.0 1"; got != want || len(specs.Warnings()) > 0 {
			t.Errorf("got %q and %q, want %q", got, specs.Warnings(), want)
		}
	}
}

func TestBadSpecHidesNoOther(t *testing.T) {
	specs := load(t, map[string]string{
		"gpu.yaml": strings.Replace(vendorSpec, "3B:00.0", "slot 4", 1), "cut.json": `{"cdiVersion": "0.6`, "empty.yaml": "", "notes.txt": "not a spec",
	})
	if got := summary(specs, "example.com/gpu"); got != "0 1" {
		t.Errorf("got %q", got)
	}
	warnings := specs.Warnings()
	for i, words := range []string{"cut.json is left out", "empty.yaml is left out", "device 0: berth/pci"} {
		if len(warnings) != 3 || !strings.Contains(warnings[i], words) {
			t.Fatalf("got %q, want %q among three", warnings, words)
		}
	}
}

func TestEnv(t *testing.T) {
	specs := load(t, map[string]string{"gpu.yaml": vendorSpec})
	options, err := specs.Sources().Allocate(t.Context(), "example.com/gpu", []placement.DeviceID{"0", "1"})
	if err != nil {
		t.Fatal(err)
	}
	if env, err := specs.Env(options.CDINames); err != nil || fmt.Sprint(env) != "map[CARD:1 DRIVER:7]" {
		t.Errorf("got %v, %v", env, err)
	}
	if _, err := specs.Env([]string{"example.com/gpu=2"}); err == nil {
		t.Error("a device that no spec has must be an error")
	}
}

func TestACardIsOfferedUnderOneKind(t *testing.T) {
	const first, second = "GPU-6f1c09a2-0000-4000-8000-000000000001", "GPU-6f1c09a2-0000-4000-8000-000000000002"
	spec := func(kind string, namesAndNodes ...string) string {
		text := "cdiVersion: 0.6.0\nkind: " + kind + "\ndevices:\n"
		for pair := range slices.Chunk(namesAndNodes, 2) {
			text += fmt.Sprintf("- {name: %q, containerEdits: {deviceNodes: [{path: /dev/%s}]}}\n", pair[0], pair[1])
		}
		return text
	}
	specs := load(t, map[string]string{
		"vendor.yaml": spec("example.com/gpu", "0", "gpu0", first, "gpu0", "1", "gpu1", second, "gpu1"),
		"plugin.yaml": spec("a.device-plugin.example.com/gpu", first, "other0", "1", "gpu1"),
		"nic.yaml":    spec("example.com/net-pci", "0000:3b:00.1", "vfio/7", "0", "vfio/8"),
	})
	for want, plugins := range map[string]map[placement.Resource]placement.DeviceID{
		"example.com/gpu=0 example.com/gpu=1 example.com/net-pci=0 example.com/net-pci=0000:3b:00.1": nil,
		"example.com/gpu=1 example.com/net-pci=0":                                                    {"example.com/a100": first + "::3", "example.com/vf": "0000:3B:00.1", "example.com/key": "0"},
		"example.com/net-pci=0 example.com/net-pci=0000:3b:00.1":                                     {"example.com/gpu.shared": "0::1"},
	} {
		catalog := deviceplugin.Catalog{}
		for resource, id := range plugins {
			catalog[resource] = &deviceplugin.Offer{Resource: resource, Devices: []placement.Device{{Resource: resource, ID: id}}}
		}
		var got []string
		for resource, supply := range catalog.Over(specs.Sources()) {
			for _, d := range supply.Devices {
				if catalog[resource] == nil {
					got = append(got, fmt.Sprint(resource, "=", d.ID))
				}
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("beside %v the specs offer %q, want %s", plugins, got, want)
		}
	}
}
