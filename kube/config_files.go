package kube

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
)

const (
	kubeletKind, kubeletVersion = "KubeletConfiguration", "kubelet.config.k8s.io/v1beta1"
	berthKind, berthVersion     = "Config", "berth/v1"
)

// layer is the config in one file.
type layer struct {
	*document.Value
	isKubelet bool
}

func loadSettings(paths []string) (*settings, error) {
	files, hasMain, err := configFiles(paths)
	if err != nil {
		return nil, err
	}
	var s *settings
	for i, file := range files {
		l, err := readLayer(file)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			s = newSettings(l.isKubelet)
		}
		if l.isKubelet != s.isKubelet {
			return nil, l.Errorf("a %s and berth's %s cannot be merged", kubeletKind, berthKind)
		}
		if err := s.merge(l.Value); err != nil {
			return nil, err
		}
		// The kubelet defaults its main file before it merges the drop-ins.
		if i == 0 && hasMain {
			if err := s.settleEvictionDefault(); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

// configFiles puts the *.conf files below each folder in its place. The first
// folder's config.yaml, if it has one, is the main file.
func configFiles(paths []string) (files []string, hasMain bool, err error) {
	for i, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files, hasMain = append(files, path), hasMain || i == 0
			continue
		}
		main := filepath.Join(path, "config.yaml")
		if _, err := os.Stat(main); err == nil && i == 0 {
			files, hasMain = append(files, main), true
		}
		err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && filepath.Ext(name) == ".conf" {
				files = append(files, filepath.Join(path, name))
			}
			return err
		})
		if err != nil {
			return nil, false, fmt.Errorf("%s: %w", path, err)
		}
		if len(files) == 0 {
			return nil, false, fmt.Errorf("%s: the folder has no config.yaml and no drop-in file named *.conf", path)
		}
	}
	return files, hasMain, nil
}

// finder looks for the one config among a file's documents, as kubeadm's files
// and ConfigMaps have others beside it.
type finder struct {
	found layer
	// miss says why the first other document is not a config.
	miss      error
	documents int
}

// maxConfigDocuments ends the search early in a file that is something else, such as a pod list.
const maxConfigDocuments = 1000

func readLayer(path string) (layer, error) {
	var f finder
	return f.result(path, document.ReadFile(path, nil, f.visit))
}

func (f *finder) result(path string, err error) (layer, error) {
	switch {
	case err != nil:
		return layer{}, err
	case f.found.Value != nil:
		return f.found, nil
	case f.miss != nil:
		return layer{}, f.miss
	}
	return layer{}, fmt.Errorf("%s: it holds no %s and no %s of %s", path, kubeletKind, berthKind, berthVersion)
}

func (f *finder) visit(v *document.Value) error {
	if f.documents++; f.documents > maxConfigDocuments {
		return v.Errorf("a config file may have at most %d objects; is this the right file?", maxConfigDocuments)
	}
	if v.Get("kind").Hint() != "ConfigMap" {
		return f.visitUnwrapped(v)
	}
	entries, err := v.Get("data").Fields()
	for _, entry := range entries {
		if text := entry.Hint(); strings.Contains(text, kubeletKind) || strings.Contains(text, berthVersion) {
			if err := document.Read(strings.NewReader(text), entry.Place(), nil, f.visitUnwrapped); err != nil {
				return err
			}
		}
	}
	return err
}

func (f *finder) visitUnwrapped(v *document.Value) error {
	l, miss := recognise(v)
	switch {
	case miss == nil && f.found.Value != nil:
		return v.Errorf("a second config; the first is at %s", f.found.Position())
	case miss == nil:
		f.found = l
	case f.miss == nil:
		f.miss = miss
	}
	return nil
}

func recognise(v *document.Value) (layer, error) {
	if _, err := v.Fields(); err != nil {
		return layer{}, err
	}
	if configz := v.Get("kubeletconfig"); configz != nil {
		return layer{configz, true}, nil
	}
	kind, version := v.Get("kind").Hint(), v.Get("apiVersion").Hint()
	if kind == "" || version == "" {
		return layer{}, v.Errorf("a config needs `apiVersion: %s` and `kind: %s`, or `apiVersion: %s` and `kind: %s`",
			berthVersion, berthKind, kubeletVersion, kubeletKind)
	}
	if err := suggest.OneOf("kind of config", kind, kubeletKind, berthKind); err != nil {
		return layer{}, v.Get("kind").Wrap(err)
	}
	want := berthVersion
	if kind == kubeletKind {
		want = kubeletVersion
	}
	if version != want {
		return layer{}, v.Get("apiVersion").Errorf("want %s for a %s, found %.80q", want, kind, version)
	}
	return layer{v, kind == kubeletKind}, nil
}

// The fields that bear on placement. Tables are merged key by key, and the rest
// are replaced whole.
var (
	tableFields = []string{
		"cpuManagerPolicyOptions", "topologyManagerPolicyOptions",
		"kubeReserved", "systemReserved", "evictionHard", "featureGates",
	}
	sharedFields = slices.Concat([]string{
		"apiVersion", "kind", "cpuManagerPolicy", "memoryManagerPolicy", "topologyManagerPolicy", "topologyManagerScope",
		"reservedSystemCPUs", "reservedMemory", "mergeDefaultEvictionSettings", "maxPods", "podsPerCore",
	}, tableFields)
	berthOnlyFields = []string{"separateWideMemory", "ignoreMemoryInUse", "homes", "allowedAnnotations", "chooseDevices"}
	berthFields     = slices.Concat(sharedFields, berthOnlyFields)
	// flagNames are the kubelet's flags whose fields are named quite otherwise.
	flagNames = map[string]string{"reservedcpus": "reservedSystemCPUs", "reserved-cpus": "reservedSystemCPUs"}
)

// settings is the files' fields, merged but not yet understood.
type settings struct {
	isKubelet bool
	fields    map[string]*document.Value
	tables    map[string]map[string]*document.Value
	// defaultEviction says that 100Mi stands in for a missing memory.available.
	defaultEviction bool
	slips           []error
}

func newSettings(isKubelet bool) *settings {
	return &settings{
		isKubelet: isKubelet, defaultEviction: isKubelet,
		fields: map[string]*document.Value{}, tables: map[string]map[string]*document.Value{},
	}
}

// merge applies a file as a JSON merge patch, in which null removes.
func (s *settings) merge(v *document.Value) error {
	fields, err := v.Fields()
	if !s.isKubelet {
		err = v.Only(berthFields...)
	}
	if err != nil {
		return err
	}
	for _, field := range fields {
		switch key := field.Key(); {
		case field.Is(document.Null):
			delete(s.fields, key)
			delete(s.tables, key)
		case slices.Contains(tableFields, key):
			if err := s.mergeTable(field); err != nil {
				return err
			}
		case s.isKubelet && slices.Contains(berthOnlyFields, key):
			s.slips = append(s.slips, field.Errorf("only berth's own %s has this field", berthKind))
		case flagNames[strings.ToLower(key)] != "":
			s.slips = append(s.slips, field.Errorf("unknown field (did you mean %q?)", flagNames[strings.ToLower(key)]))
		default:
			s.fields[key] = field
			if err := field.Misspelt(berthFields); err != nil {
				s.slips = append(s.slips, err)
			}
		}
	}
	return nil
}

func (s *settings) mergeTable(field *document.Value) error {
	entries, err := field.Fields()
	if s.tables[field.Key()] == nil {
		s.tables[field.Key()] = map[string]*document.Value{}
	}
	for _, entry := range entries {
		if s.tables[field.Key()][entry.Key()] = entry; entry.Is(document.Null) {
			delete(s.tables[field.Key()], entry.Key())
		}
	}
	return err
}

// table returns a table's entries, sorted by key.
func (s *settings) table(name string) []*document.Value {
	var entries []*document.Value
	for _, key := range sortedKeys(s.tables[name]) {
		entries = append(entries, s.tables[name][key])
	}
	return entries
}

func (s *settings) settleEvictionDefault() error {
	merge, err := s.fields["mergeDefaultEvictionSettings"].Bool()
	s.defaultEviction = s.isKubelet && s.tables["evictionHard"] == nil || merge
	return err
}
