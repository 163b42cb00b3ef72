package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// IsAnnotation reports whether a key is one of berth's, or was meant to be.
func IsAnnotation(key string) bool {
	const prefix = "berth/"
	return len(key) >= len(prefix) && strings.EqualFold(key[:len(prefix)], prefix)
}

// annotation is one berth/ key.
type annotation struct {
	key    string
	values []string
	apply  func(r *placement.Request, value string) error
}

var annotations = []annotation{
	choice(decide.CoreKindKey, placement.CoreKinds(), func(i *placement.Intent) *placement.CoreKind { return &i.CoreKind }),
	choice(decide.CoresKey, placement.CoreUses(), func(i *placement.Intent) *placement.CoreUse { return &i.Cores }),
	choice(decide.HomeKey, placement.HomeWishes(), func(i *placement.Intent) *placement.HomeWish { return &i.Home }),
	{decide.IsolatedKey, []string{"true", "false"}, applyIsolated},
	choice(decide.MemoryKindKey, topology.MemoryKinds(), func(i *placement.Intent) *topology.MemoryKind { return &i.MemoryKind }),
	choice(decide.PCIeKey, placement.PCIeLevels(), func(i *placement.Intent) *placement.PCIeLevel { return &i.PCIe }),
	{decide.PinningKey, phrase.Strings[string](placement.Pinnings()), applyPinning},
	choice(decide.TopologyKey, placement.TopologyPolicies(), func(i *placement.Intent) *placement.TopologyPolicy { return &i.Topology }),
}

func findAnnotation(key string) (*annotation, error) {
	keys := make([]string, len(annotations))
	for i := range annotations {
		if keys[i] = annotations[i].key; keys[i] == key {
			return &annotations[i], nil
		}
	}
	return nil, suggest.OneOf("annotation", key, keys...)
}

func readAnnotations(r *placement.Request, all map[string]string) error {
	for _, key := range sortedKeys(all) {
		if !IsAnnotation(key) {
			continue
		}
		a, err := findAnnotation(key)
		if err == nil {
			err = a.apply(r, strings.TrimSpace(all[key]))
		}
		if err != nil {
			return at(err, key)
		}
	}
	return nil
}

// choice is an annotation that sets one field of the intent to one of its values.
func choice[T ~string](key string, valid []T, field func(*placement.Intent) *T) annotation {
	return annotation{
		key:    key,
		values: phrase.Strings[string](valid),
		apply: func(r *placement.Request, value string) error {
			*field(&r.Intent) = T(value)
			return suggest.OneOf("value", T(value), valid...)
		},
	}
}

func applyIsolated(r *placement.Request, value string) error {
	r.Intent.Isolated = value == "true"
	return suggest.OneOf("value", value, "true", "false")
}

// applyPinning reads a list such as "none, app=exclusive": an entry without a
// name is for the containers that have no entry of their own.
func applyPinning(r *placement.Request, value string) error {
	names := make([]string, len(r.Containers))
	for i := range r.Containers {
		names[i] = r.Containers[i].Name
	}
	var others placement.Pinning
	for entry := range strings.SplitSeq(value, ",") {
		target := &others
		if name, rest, named := strings.Cut(entry, "="); named {
			name = strings.TrimSpace(name)
			if err := suggest.OneOf("container", name, names...); err != nil {
				return err
			}
			target, entry = &r.Containers[slices.Index(names, name)].Pinning, rest
		}
		if *target != "" {
			return errors.New("two entries are for the same container")
		}
		*target = placement.Pinning(strings.TrimSpace(entry))
		if err := suggest.OneOf("pinning", *target, placement.Pinnings()...); err != nil {
			return fmt.Errorf("%w; for one container write NAME=exclusive", err)
		}
	}
	for i := range r.Containers {
		if c := &r.Containers[i]; c.Pinning == "" {
			c.Pinning = others
		}
	}
	return nil
}
