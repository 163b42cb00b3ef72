package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/berth/berth/internal/render"
)

// planReport prints decisions as they are made, so that none need be kept.
type planReport interface {
	add(pod *render.Pod) error
	end() error
}

func (p *plan) newReport(terminal render.Terminal) planReport {
	switch p.flags.output.format {
	case formatJSON:
		return newJSONReport(p)
	case formatSVG:
		return svgReport{p}
	}
	return textReport{p, render.NewPodTable(p.console.out, p.state.Machine()), terminal}
}

type textReport struct {
	*plan
	table    *render.PodTable
	terminal render.Terminal
}

func (r textReport) add(pod *render.Pod) error { return r.table.Add(pod) }

func (r textReport) end() error {
	out := r.console.out
	if err := r.table.Flush(); err != nil {
		return err
	}
	if r.admitted+r.refused > 0 {
		fmt.Fprintln(out)
	}
	if r.kubelet != nil {
		if err := r.kubelet.writeText(out, r.state); err != nil {
			return err
		}
	}
	if !r.flags.noMap {
		if err := render.Map(out, r.state, r.terminal); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	policy := r.state.Policy()
	_, err := fmt.Fprintf(out, "%d admitted, %d refused (%s placement, policy %s, %s scope)\nShared pool: %s\n",
		r.admitted, r.refused, r.flags.policy.placement, policy.Topology, policy.Scope,
		cmp.Or(r.state.SharedCPUs().String(), "empty"))
	return err
}

// svgReport draws the last state. Refusals have no place in that, so they become warnings.
type svgReport struct{ *plan }

func (r svgReport) add(pod *render.Pod) error {
	if pod.Refusal != nil {
		r.console.warn(fmt.Sprintf("%s is refused: %v", pod.String(), pod.Refusal))
	}
	return nil
}

func (r svgReport) end() error { return render.MapSVG(r.console.out, r.state) }

type jsonReport struct {
	*plan
	pods *jsonStream
}

func newJSONReport(p *plan) jsonReport {
	fmt.Fprintf(p.console.out, "{\n  \"placement\": %q,\n  \"pods\": [", p.flags.policy.placement)
	return jsonReport{p, newJSONStream(p.console.out)}
}

func (r jsonReport) add(pod *render.Pod) error { return r.pods.add(pod) }

// planEnding is the keys that follow "pods".
type planEnding struct {
	SharedCPUs   string        `json:"sharedCPUs"`
	KubeletState *kubeletState `json:"kubeletState,omitempty"`
}

func (r jsonReport) end() error {
	var ending bytes.Buffer
	if err := writeJSON(&ending, planEnding{SharedCPUs: r.state.SharedCPUs().String(), KubeletState: r.kubelet}); err != nil {
		return err
	}
	_, err := fmt.Fprintf(r.console.out, "\n  ],%s", bytes.TrimPrefix(ending.Bytes(), []byte("{")))
	return err
}

// jsonStream writes the elements of an array, one a line, which keeps a long
// plan small and lets grep and diff work on it.
type jsonStream struct {
	out       *bufio.Writer
	line      bytes.Buffer
	encoder   *json.Encoder
	separator string
}

func newJSONStream(out *bufio.Writer) *jsonStream {
	s := &jsonStream{out: out}
	s.encoder = json.NewEncoder(&s.line)
	s.encoder.SetEscapeHTML(false)
	return s
}

func (s *jsonStream) add(pod *render.Pod) error {
	s.line.Reset()
	s.line.WriteString(s.separator + "\n    ")
	s.separator = ","
	if err := s.encoder.Encode(pod); err != nil {
		return err
	}
	_, err := s.out.Write(bytes.TrimSuffix(s.line.Bytes(), []byte("\n")))
	return err
}
