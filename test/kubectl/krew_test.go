//go:build release && linux

package kubectl_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	ct "github.com/berth/berth/internal/testutil/clustertest"
)

func TestClusterKrewManifestHasEachArchive(t *testing.T) {
	cmd := exec.Command("../../deploy/krew/manifest.sh", "v1.2.3")
	cmd.Stdin = strings.NewReader("01  berth_1.2.3_amd64.deb\n02  berth_1.2.3_linux_arm64.tar.gz\n03  berth_1.2.3_windows_amd64.zip\n")
	var manifest struct {
		Spec struct {
			Platforms []struct {
				Selector         struct{ MatchLabels map[string]string }
				URI, SHA256, Bin string
				Files            []struct{ From string }
			}
		}
	}
	check(t, yaml.Unmarshal(ct.Must(cmd.Output()), &manifest))
	got := strings.ReplaceAll(fmt.Sprint(manifest.Spec.Platforms), "https://github.com/berth/berth/releases/download/", "")
	const want = "[{{map[arch:arm64 os:linux]} v1.2.3/berth_1.2.3_linux_arm64.tar.gz 02 kubectl-berth [{berth_1.2.3_linux_arm64/kubectl-berth} {berth_1.2.3_linux_arm64/LICENSE}]} " +
		"{{map[arch:amd64 os:windows]} v1.2.3/berth_1.2.3_windows_amd64.zip 03 kubectl-berth.exe [{berth_1.2.3_windows_amd64/kubectl-berth.exe} {berth_1.2.3_windows_amd64/LICENSE}]}]"
	if got != want {
		t.Errorf("got %s", got)
	}
}
