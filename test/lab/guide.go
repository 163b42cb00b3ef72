//go:build lab

package lab

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/test/lab/internal/guests"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")

// GuideCommands returns the commands in the sh blocks of a page in docs/guides.
func GuideCommands(t testing.TB, page string) (commands []string) {
	t.Helper()
	for _, block := range shellBlock.FindAllStringSubmatch(Read(t, filepath.Join(guests.JobDir, guests.GuideDir, page)), -1) {
		commands = append(commands, strings.Split(strings.TrimSpace(strings.ReplaceAll(block[1], "\\\n", "")), "\n")...)
	}
	return commands
}
