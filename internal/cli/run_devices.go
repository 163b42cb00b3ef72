package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// deviceFlags are --device, --cdi-dir and --pcie.
type deviceFlags struct {
	requests, cdiDirs []string
	pcie              string
}

func addDeviceFlags(cmd *cobra.Command) *deviceFlags {
	f, flags := &deviceFlags{}, cmd.Flags()
	flags.StringSliceVar(&f.requests, "device", nil, "devices as `RESOURCE=N`, such as example.com/gpu=2, from plugins, CDI specs or --devices")
	flags.StringArrayVar(&f.cdiDirs, "cdi-dir", nil, "`folder` of CDI specs (default /etc/cdi and /var/run/cdi)")
	flags.StringVar(&f.pcie, "pcie", "", "require all the devices under one PCIe `level`: switch, root-port")
	completeWith(cmd, "pcie", placement.PCIeLevels()...)
	return f
}

// addTo adds the devices to a job's request.
func (f *deviceFlags) addTo(spec *job.Spec) error {
	if err := deviceplugin.ParseAmounts(spec.Request.Containers[0].Requests, f.requests); err != nil {
		return fmt.Errorf("--device: %w", err)
	}
	spec.Request.Intent.PCIe = placement.PCIeLevel(f.pcie)
	if f.pcie != "" {
		if len(f.requests) == 0 {
			return errors.New("--pcie needs --device")
		}
		if err := suggest.OneOf("level", spec.Request.Intent.PCIe, placement.PCIeLevels()...); err != nil {
			return fmt.Errorf("--pcie: %w", err)
		}
	}
	spec.CDIDirs = f.cdiDirs
	if len(f.cdiDirs) == 0 {
		spec.CDIDirs = cdi.DefaultDirs()
	}
	for _, dir := range f.cdiDirs {
		if _, err := os.ReadDir(dir); err != nil {
			return fmt.Errorf("--cdi-dir: %w", err)
		}
	}
	return nil
}
