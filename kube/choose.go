package kube

import (
	"path/filepath"
	"strings"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/placement"
)

// ChooseDevices returns that field of the config, which must not be changed: the
// resources whose devices berth chooses for a kubelet, each with the file name of
// its plugin's socket, or "" if berth is to find that.
func (c *Config) ChooseDevices() map[placement.Resource]string { return c.choose }

func (c *Config) readChooseDevices(v *document.Value) error {
	entries, err := v.Elements()
	if err != nil {
		return err
	}
	c.choose = map[placement.Resource]string{}
	for _, entry := range entries {
		resource, socket, err := readChosenResource(entry)
		if err != nil {
			return err
		}
		if _, twice := c.choose[resource]; twice {
			return entry.Errorf("%s is named twice", resource)
		}
		c.choose[resource] = socket
	}
	return nil
}

func readChosenResource(entry *document.Value) (resource placement.Resource, socket string, err error) {
	named := entry
	if entry.Is(document.Object) {
		if err := entry.Only("resource", "socket"); err != nil {
			return "", "", err
		}
		if socket, err = entry.Get("socket").Text(); err != nil {
			return "", "", err
		}
		named = entry.Get("resource")
	}
	name, err := named.Text()
	if err != nil {
		return "", "", err
	}
	switch resource, err = extendedName(name); {
	case err != nil || resource == "" || !strings.Contains(name, "/"):
		return "", "", entry.Errorf("%.80q is not the resource of a device plugin, such as example.com/gpu", name)
	case socket != "" && (filepath.Base(socket) != socket || !filepath.IsLocal(socket)):
		return "", "", entry.Errorf("socket %.80q is not a file name: leave out the folder", socket)
	}
	return resource, socket, nil
}
