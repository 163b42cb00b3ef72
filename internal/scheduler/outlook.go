package scheduler

import (
	"runtime"
	"slices"
	"sync"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
)

// mostShapes bounds the verdicts that an outlook remembers.
const mostShapes = 100

// outlook is a machine as it will be, with the verdicts that it has given. The view's lock guards those.
type outlook struct {
	*forecast.Outlook
	facts    forecast.Facts
	verdicts map[forecast.Shape]forecast.Verdict
	// rehearsed is the last edition of the recent shapes that it was asked about.
	rehearsed uint64
}

func newOutlook(p *decide.Predictor, facts forecast.Facts) *outlook {
	return &outlook{Outlook: forecast.New(p, facts), facts: facts, verdicts: map[forecast.Shape]forecast.Verdict{}}
}

// follows reports whether the outlook, which may be nil, still holds for some facts.
func (o *outlook) follows(facts *forecast.Facts) bool {
	return o != nil && o.facts.Held == facts.Held && slices.Equal(o.facts.Since, facts.Since) && slices.Equal(o.facts.Later, facts.Later) &&
		slices.Equal(o.facts.Terminating, facts.Terminating) && (len(facts.Since)+len(facts.Later) == 0 || slices.Equal(o.facts.Finishing, facts.Finishing))
}

func (o *outlook) knows(shape forecast.Shape) bool {
	_, known := o.verdicts[shape]
	return known
}

func (o *outlook) verdict(ask *forecast.Pod) forecast.Verdict {
	verdict, known := o.verdicts[ask.Shape]
	if !known {
		verdict = o.judge(ask)
		o.remember(ask.Shape, verdict)
	}
	return verdict
}

// judge answers for any pod of a shape, and so not for one that has a grant there.
func (o *outlook) judge(ask *forecast.Pod) forecast.Verdict {
	anyone := *ask
	anyone.Request.UID, anyone.Promise = "berth/anyone", nil
	verdict, _ := o.Judge(&anyone)
	return verdict
}

func (o *outlook) remember(shape forecast.Shape, verdict forecast.Verdict) {
	for forgotten := range o.verdicts {
		if len(o.verdicts) < mostShapes {
			break
		}
		delete(o.verdicts, forgotten)
	}
	o.verdicts[shape] = verdict
}

// learn uses every CPU for a shape that is new to many outlooks, and returns how many those are.
func learn(machines []*machine, ask *forecast.Pod) int {
	var unasked []*outlook
	for _, m := range machines {
		if m != nil && m.outlook != nil && !m.outlook.knows(ask.Shape) {
			// This marks one that several machines share.
			m.outlook.remember(ask.Shape, forecast.Verdict{})
			unasked = append(unasked, m.outlook)
		}
	}
	judge := func(part []*outlook) {
		for _, o := range part {
			o.verdicts[ask.Shape] = o.judge(ask)
		}
	}
	const leastPart = 32
	own := min(len(unasked), max(leastPart, 1+len(unasked)/runtime.GOMAXPROCS(0)))
	var group sync.WaitGroup
	for part := range slices.Chunk(unasked[own:], max(own, 1)) {
		group.Go(func() { judge(part) })
	}
	judge(unasked[:own])
	group.Wait()
	return len(unasked)
}
