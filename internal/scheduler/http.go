package scheduler

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
)

// The verbs, as paths and in kube-scheduler's config.
const (
	filterVerb  = "filter"
	bindVerb    = "bind"
	preemptVerb = "preempt"
)

// maxCallBytes is far above a pod of the largest size with the names of 15,000 machines.
const maxCallBytes = 16 << 20

// unavailable is an error that is not the caller's.
type unavailable struct{ error }

func (e *extender) route(mux *http.ServeMux) {
	handle(e, mux, filterVerb, e.filter)
	handle(e, mux, bindVerb, e.bind)
	handle(e, mux, preemptVerb, e.preempt)
}

func handle[Args, Result any](e *extender, mux *http.ServeMux, verb string, answer func(context.Context, *stopwatch, *Args) (*Result, error)) {
	seconds := e.metrics.calls.WithLabelValues(verb)
	mux.HandleFunc("POST /"+verb, func(w http.ResponseWriter, r *http.Request) {
		watch := &stopwatch{time.Now()}
		var args Args
		var result *Result
		var body []byte
		// kube-scheduler's types have no tags, and others spell their keys in lower case.
		err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxCallBytes), &args, json.MatchCaseInsensitiveNames(true))
		if err == nil {
			result, err = answer(r.Context(), watch, &args)
		}
		if err == nil {
			body, err = json.Marshal(result)
		}
		if err != nil {
			status := http.StatusBadRequest
			if _, ours := errors.AsType[unavailable](err); ours {
				status = http.StatusServiceUnavailable
			}
			// kube-scheduler reports only the status.
			e.log.Warn("cannot answer a call", "verb", verb, "error", err)
			http.Error(w, err.Error(), status)
			return
		}
		seconds.Observe(time.Since(watch.began).Seconds())
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body) // If the caller has gone, it asks again.
	})
}
