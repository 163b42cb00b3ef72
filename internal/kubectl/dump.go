package kubectl

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/kubectl/cluster"
	"github.com/berth/berth/internal/text/phrase"
)

func (s *session) newDump() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump [FILE]",
		Short: "Save all that the other commands read, for --from",
		Long: `Save all that the other commands read, as one JSON file for --from, or to
standard output. A name that ends in .gz is compressed.

It has the names, labels, resources and scheduling constraints of pods and
machines. It has no secret, environment, command or image, and only the
annotations that berth reads.`,
		Example: `  kubectl berth dump --collect cluster.json.gz
  kubectl berth why --from cluster.json.gz`,
		Args: cobra.MaximumNArgs(1),
	}
	s.addSourceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := s.read(cmd.Context(), true)
		if err == nil {
			err = s.ask(cmd.Context(), nil)
		}
		if err != nil {
			return err
		}
		for _, a := range cluster.Assumptions(s.Machines, false) {
			s.console.Warn(phrase.Some(a.Machines, 3) + ": " + a.Message)
		}
		if len(args) == 0 || args[0] == "-" {
			return s.snapshot.Write(s.console)
		}
		return s.save(args[0])
	}
	return cmd
}

func (s *session) save(path string) error {
	var text bytes.Buffer
	var err error
	if strings.HasSuffix(path, ".gz") {
		packed := gzip.NewWriter(&text)
		err = errors.Join(s.snapshot.Write(packed), packed.Close())
	} else {
		err = s.snapshot.Write(&text)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}
