package workload

import (
	"cmp"
	"strings"

	"github.com/berth/berth/internal/text/document"
)

// lookup follows dotted paths and keeps the first fault. Where a field is absent, one that
// is spelt nearly like it is a fault, as the default would otherwise apply unseen.
type lookup struct {
	err error
	// whyIdle is the cause to give if there turn out to be no pods.
	whyIdle string
}

func (l *lookup) fail(err error) { l.err = cmp.Or(l.err, err) }

// lookAlikes are right as they are, though each resembles another. The first TFJobs had replicaSpecs.
var lookAlikes = map[string]bool{"minReplicas": true, "maxReplicas": true, "replicaSpecs": true}

func (l *lookup) get(v *document.Value, path string) *document.Value {
	for key := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		fields, err := v.Fields()
		l.fail(err)
		if v = v.Get(key); v != nil {
			continue
		}
		for _, field := range fields {
			if !lookAlikes[field.Key()] {
				l.fail(field.Misspelt([]string{key}))
			}
		}
	}
	return v
}

func (l *lookup) count(v *document.Value, path string, otherwise int) int {
	if v = l.get(v, path); v == nil {
		return otherwise
	}
	count, err := v.Count()
	l.fail(err)
	return count
}

func (l *lookup) flag(v *document.Value, path string) bool {
	on, err := l.get(v, path).Bool()
	l.fail(err)
	return on
}

// queueLabel hands a job to Kueue, which wants it suspended and then starts it.
const queueLabel = "kueue.x-k8s.io/queue-name"

// suspended reads a flag within an object. It does not hold for a manifest that Kueue is to start.
func (l *lookup) suspended(object, v *document.Value, path string) bool {
	meta := object.Get("metadata")
	on := l.flag(v, path) && (meta.Get("labels", queueLabel) == nil || meta.Get("uid").Hint() != "")
	if on {
		l.whyIdle = "is suspended"
	}
	return on
}

func (l *lookup) name(v *document.Value, path string) (name string) {
	l.fail(decodeName(l.get(v, path), &name))
	return name
}

// entries returns the elements of a list, or the values of a map of objects.
func (l *lookup) entries(v *document.Value, path string) []*document.Value {
	v = l.get(v, path)
	entries, err := v.Elements()
	if fields, mapErr := v.Fields(); v.Is(document.Object) && (len(fields) == 0 || fields[0].Is(document.Object)) {
		entries, err = fields, mapErr
	}
	l.fail(err)
	return entries
}
