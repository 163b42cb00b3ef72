package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/topology"
)

// plannedPod is one arrival, and all that a plan has to say of it.
type plannedPod struct {
	render.Pod
	// Machine is set in a fleet.
	Machine string `json:"machine,omitempty"`
	advice
	// joint is the other placement's answer under --compare.
	joint *render.Pod
}

// planReport prints decisions as they are made, so that none need be kept.
type planReport interface {
	add(pod *plannedPod) error
	end() error
}

func (p *plan) newReport(terminal render.Terminal) planReport {
	if p.rival != nil {
		return newComparison(p)
	}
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

func (r textReport) add(pod *plannedPod) error { return r.table.Add(&pod.Pod, pod.lines()...) }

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
	if r.live != nil {
		if err := r.live.writeText(out, r.state.Machine()); err != nil {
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
	fmt.Fprintf(out, "%d admitted, %d refused (%s placement, policy %s, %s scope)\nShared pool: %s\n",
		r.admitted, r.refused, r.flags.policy.placement, policy.Topology, policy.Scope,
		cmp.Or(r.state.SharedCPUs().String(), "empty"))
	return writeCapacity(out, "Capacity", r.capacity)
}

// writePods writes a table between a heading and an empty line, or nothing without pods.
func writePods(out io.Writer, heading string, machine *topology.Machine, pods []render.Pod) error {
	if len(pods) == 0 {
		return nil
	}
	fmt.Fprintln(out, printable.Line(heading))
	table := render.NewPodTable(out, machine)
	for i := range pods {
		if err := table.Add(&pods[i]); err != nil {
			return err
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(out)
	return err
}

// svgReport draws the last state. Refusals have no place in that, so they become warnings.
type svgReport struct{ *plan }

func (r svgReport) add(pod *plannedPod) error {
	if pod.Refusal != nil {
		r.console.warn(fmt.Sprintf("%s is refused: %v", pod.String(), pod.Refusal))
	}
	return nil
}

func (r svgReport) end() error { return render.MapSVG(r.console.out, r.state) }

type jsonReport struct {
	*plan
	pods *jsonStream[plannedPod]
}

func newJSONReport(p *plan) jsonReport {
	return jsonReport{p, beginJSON[plannedPod](p.console.out, p.flags.policy.placement)}
}

func (r jsonReport) add(pod *plannedPod) error { return r.pods.add(pod) }

// planEnding is the keys that follow "pods".
type planEnding struct {
	SharedCPUs   string            `json:"sharedCPUs"`
	KubeletState *kubeletState     `json:"kubeletState,omitempty"`
	Live         *liveState        `json:"live,omitempty"`
	Capacity     *explain.Capacity `json:"capacity,omitempty"`
}

func (r jsonReport) end() error {
	return endJSON(r.console.out, planEnding{r.state.SharedCPUs().String(), r.kubelet, r.live, r.capacity})
}

// endJSON closes the list of pods, and goes on with the keys of ending.
func endJSON[T any](out io.Writer, ending T) error {
	var text bytes.Buffer
	if err := writeJSON(&text, ending); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "\n  ],%s", bytes.TrimPrefix(text.Bytes(), []byte("{")))
	return err
}

// jsonStream writes the elements of an array, one a line, which keeps a long
// plan small and lets grep and diff work on it.
type jsonStream[T any] struct {
	out       *bufio.Writer
	line      bytes.Buffer
	encoder   *json.Encoder
	separator string
}

// beginJSON writes a plan up to its first pod.
func beginJSON[T any](out *bufio.Writer, placement placementName) *jsonStream[T] {
	fmt.Fprintf(out, "{\n  \"placement\": %q,\n  \"pods\": [", placement)
	s := &jsonStream[T]{out: out}
	s.encoder = json.NewEncoder(&s.line)
	s.encoder.SetEscapeHTML(false)
	return s
}

func (s *jsonStream[T]) add(pod *T) error {
	s.line.Reset()
	s.line.WriteString(s.separator + "\n    ")
	s.separator = ","
	if err := s.encoder.Encode(pod); err != nil {
		return err
	}
	_, err := s.out.Write(bytes.TrimSuffix(s.line.Bytes(), []byte("\n")))
	return err
}
