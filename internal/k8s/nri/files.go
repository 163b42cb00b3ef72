package nri

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/device"
)

// CheckFiles returns the error with which a reply that adds the files would fail.
func CheckFiles(files []device.File) error {
	_, err := deviceNodes(files)
	return err
}

// deviceNodes takes a folder for all the device nodes below it, as runtimes do
// when a kubelet names one.
func deviceNodes(files []device.File) (nodes []*api.LinuxDevice, err error) {
	for _, file := range files {
		names, err := namesBelow(file.HostPath)
		if err != nil {
			return nil, fmt.Errorf("device node %s: %w", file.HostPath, err)
		}
		for _, name := range names {
			hostPath := filepath.Join(file.HostPath, name)
			node, err := deviceNode(hostPath)
			if err != nil {
				return nil, fmt.Errorf("device node %s: %w", hostPath, err)
			}
			// NRI has no permissions of its own, and always lets the cgroup write.
			if file.Permissions != "" && !strings.Contains(file.Permissions, "w") {
				node.FileMode.Value &^= 0o222
			}
			if node.Path = path.Join(file.ContainerPath, name); file.ContainerPath == "" {
				node.Path = hostPath
			}
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

// namesBelow returns the device nodes in a folder, and "." for any other file.
func namesBelow(root string) (names []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{"."}, nil // Reading the node reports the failure.
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type()&fs.ModeDevice != 0 {
			names = append(names, name)
		}
		return err
	})
	if err == nil && len(names) == 0 {
		err = errors.New("it is a folder without devices")
	}
	return names, err
}
