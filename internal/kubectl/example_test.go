package kubectl

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"github.com/berth/berth/internal/testutil/clustertest"
)

var update = flag.Bool("update", false, "rewrite the example's dump")

const example = "../../examples/cluster.json"

func TestTheExampleIsCurrent(t *testing.T) {
	machines, waiting := clustertest.Example()
	var want bytes.Buffer
	err := clustertest.Snapshot(machines, waiting...).Write(&want)
	if err == nil && *update {
		err = os.WriteFile(example, want.Bytes(), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(example); err != nil || !bytes.Equal(bytes.ReplaceAll(got, []byte("\r"), nil), want.Bytes()) {
		t.Errorf("%s is out of date (%v); -update rewrites it", example, err)
	}
}
