package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// The places in an OpenShift must-gather, below the folder of each image that was run.
const (
	clusterFolder  = "cluster-scoped-resources"
	configsFolder  = clusterFolder + "/machineconfiguration.openshift.io/machineconfigs"
	currentConfig  = "machineconfiguration.openshift.io/currentConfig"
	kubeletConfig  = "/etc/kubernetes/kubelet.conf"
	maxFolderDepth = 3
)

var gatheredObjects = []string{
	clusterFolder + "/core/nodes.yaml", clusterFolder + "/core/nodes/*.yaml", clusterFolder + "/berth.internal/machinestates/*.yaml",
	clusterFolder + "/scheduling.k8s.io/priorityclasses/*.yaml",
	"namespaces/*/core/pods.yaml", "namespaces/*/core/pods/*.yaml", "namespaces/*/pods/*/*.yaml",
	"namespaces/*/policy/poddisruptionbudgets.yaml", "namespaces/*/policy/poddisruptionbudgets/*.yaml",
}

type mustGather struct {
	*reader
	// roots are the images' folders, and any that `oc adm inspect` has added to.
	roots []string
	// configOf names each Kubernetes node's MachineConfig.
	configOf map[string]string
	configs  map[string]*kube.Config
}

func readMustGather(folder string, progress func(what string, done, total int)) (*Snapshot, error) {
	g := &mustGather{reader: newReader(), configOf: map[string]string{}, configs: map[string]*kube.Config{}}
	for depth := range maxFolderDepth {
		for _, mark := range []string{clusterFolder, "namespaces"} {
			found, _ := fs.Glob(os.DirFS(folder), strings.Repeat("*/", depth)+mark) // The pattern is valid.
			for _, name := range found {
				if root := filepath.Join(folder, path.Dir(name)); !slices.Contains(g.roots, root) {
					g.roots = append(g.roots, root)
				}
			}
		}
	}
	g.readObjects(progress)
	if len(g.Nodes) == 0 {
		return nil, fmt.Errorf("%s: the folder has no Kubernetes node under %s/core, so it is no must-gather", folder, clusterFolder)
	}
	pods := g.PodsByNode()
	for i, node := range g.Nodes {
		progress("machines", i, len(g.Nodes))
		k := g.readKubelet(node)
		if k.listed != nil {
			pods[node.Name] = append(pods[node.Name], g.addListedPods(node, &k, pods[node.Name])...)
		}
		if g.Machines[node.Name] == nil {
			g.Machines[node.Name] = k.Machine(node, pods[node.Name])
		}
	}
	return g.Snapshot, nil
}

func (g *mustGather) readObjects(progress func(what string, done, total int)) {
	var files []string
	for _, root := range g.roots {
		for _, pattern := range gatheredObjects {
			found, _ := fs.Glob(os.DirFS(root), pattern) // The pattern is valid.
			for _, name := range found {
				files = append(files, filepath.Join(root, name))
			}
		}
	}
	// Older versions of oc do not gather them.
	g.BudgetsUnknown = !slices.ContainsFunc(files, func(file string) bool { return strings.Contains(file, "poddisruptionbudgets") })
	for i, file := range files {
		progress("files", i, len(files))
		err := readRegular(file, func(v *document.Value) error {
			if name := v.Get("metadata", "annotations", currentConfig).Hint(); name != "" {
				g.configOf[v.Get("metadata", "name").Hint()] = name
			}
			return g.add(v)
		})
		// Gathering is often cut short, and support tools blank out files.
		if err != nil {
			g.Gaps = append(g.Gaps, "skipped the rest of "+err.Error())
		}
	}
}

// readRegular passes over a pipe, which could wait for ever.
func readRegular(file string, visit func(*document.Value) error) error {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return document.FileError(file, cmp.Or(err, errors.New("it is not a regular file")))
	}
	return document.ReadFile(file, nil, visit)
}

// find returns "" if no image has gathered the file. Its name comes from the cluster, and stays one element.
func (g *mustGather) find(folder, name string, below ...string) string {
	for _, root := range g.roots {
		file := filepath.Join(append([]string{root, folder, name}, below...)...)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Size() > 0 && name == filepath.Base(name) && filepath.IsLocal(name) {
			return file
		}
	}
	return ""
}

func (g *mustGather) readKubelet(node *corev1.Node) (k Kubelet) {
	var err error
	if k.Config, err = g.config(g.configOf[node.Name]); err != nil {
		k.Notef("the kubelet's config is not known: %v", err)
	}
	for _, name := range []string{"sysinfo.tgz", "lscpu"} {
		if file := g.find("nodes", node.Name, name); file != "" && k.Topology == nil {
			k.readTopology(node, file)
		}
	}
	if file := g.find("nodes", node.Name, "podresources.json"); file != "" {
		k.listed = &podResources{}
		if err := readRegular(file, func(v *document.Value) error { return document.Decode(v, k.listed) }); err != nil {
			k.listed = nil
			k.Notef("%v", err)
		}
	}
	if k.listed == nil {
		k.Notef("the folder has no podresources.json, so only the pods of the namespaces that were gathered count")
	}
	return k
}

func (k *Kubelet) readTopology(node *corev1.Node, file string) {
	machine, warnings, err := topology.Load(file)
	if err == nil && machine.Nodes[0].MemoryBytes == nil {
		machine, warnings, err = topology.Options{Memory: memoryOf(node)}.Load(file)
		warnings = append(warnings, "memory and hugepages are taken to lie evenly on the nodes")
	}
	if err != nil {
		k.Notef("%v", err)
		return
	}
	k.Topology, k.Notes, k.DeviceNodes = machine, append(k.Notes, warnings...), map[placement.DeviceID]int{}
	for _, device := range machine.PCI {
		if device.Node != nil {
			k.DeviceNodes[placement.DeviceID(device.Address)] = *device.Node
		}
	}
}

func (g *mustGather) config(name string) (*kube.Config, error) {
	file := g.find(configsFolder, name+".yaml")
	if config := g.configs[name]; config != nil {
		return config, nil
	} else if name == "" || file == "" {
		return nil, errors.New("the folder lacks the Kubernetes node's current MachineConfig")
	}
	err := readRegular(file, func(v *document.Value) error {
		files, err := v.Get("spec", "config", "storage", "files").Elements()
		for _, entry := range files {
			if entry.Get("path").Hint() != kubeletConfig {
				continue
			}
			text, err := readDataURL(entry.Get("contents", "source").Hint())
			if err != nil {
				return entry.Wrap(err)
			}
			if g.configs[name], err = kube.ReadRunningConfig(text, name+": "+kubeletConfig); err != nil {
				return err
			}
		}
		return err
	})
	if err == nil && g.configs[name] == nil {
		err = fmt.Errorf("%s has no %s", name, kubeletConfig)
	}
	return g.configs[name], err
}

// readDataURL reads a file's content as Ignition stores it.
func readDataURL(source string) (io.Reader, error) {
	head, escaped, found := strings.Cut(source, ",")
	text, err := url.PathUnescape(escaped)
	if !found || !strings.HasPrefix(head, "data:") || err != nil {
		return nil, errors.New("its source is not a data URL")
	}
	content := []byte(text)
	if strings.HasSuffix(head, ";base64") {
		if content, err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, err
		}
	}
	return decompressed(bufio.NewReader(bytes.NewReader(content)))
}
