package plan

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/printable"
)

// jsonWriter writes a plan's object a piece at a time, so that no pod need be kept.
// Each pod has one line, which lets grep and diff work on it.
type jsonWriter struct {
	out       *bufio.Writer
	value     bytes.Buffer
	encoder   *json.Encoder
	separator string
	// err is the first error.
	err error
}

// beginJSON writes a plan up to its first pod.
func beginJSON(out *bufio.Writer, how decide.Placement) *jsonWriter {
	fmt.Fprintf(out, "{\n  \"placement\": %q,\n  \"pods\": [", how)
	j := &jsonWriter{out: out}
	j.encoder = json.NewEncoder(&j.value)
	j.encoder.SetEscapeHTML(false)
	return j
}

func (j *jsonWriter) write(before string, value any) {
	j.value.Reset()
	j.value.WriteString(before)
	j.err = cmp.Or(j.err, j.encoder.Encode(value))
	_, err := j.out.Write(printable.JSON(bytes.TrimSuffix(j.value.Bytes(), []byte("\n"))))
	j.err = cmp.Or(j.err, err)
}

func (j *jsonWriter) pod(pod any) error {
	j.write(j.separator+"\n    ", pod)
	j.separator = ","
	return j.err
}

// jsonKey is one of the keys that follow "pods".
type jsonKey struct {
	name    string
	value   any
	present bool
}

func devicesByKey(d *decide.Decider) jsonKey {
	return jsonKey{"devicesBy", decide.ByKubelet, d.FollowsKubelet()}
}

func notPlannedKey(input *workload.Options) jsonKey {
	return jsonKey{"notPlanned", input.NotPlanned, len(*input.NotPlanned) > 0}
}

func (j *jsonWriter) end(keys []jsonKey) error {
	fmt.Fprint(j.out, "\n  ]")
	j.encoder.SetIndent("  ", "  ")
	for _, key := range keys {
		if key.present {
			j.write(fmt.Sprintf(",\n  %q: ", key.name), key.value)
		}
	}
	fmt.Fprint(j.out, "\n}\n")
	return j.err
}
