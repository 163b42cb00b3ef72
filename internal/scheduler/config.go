package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/text/document"
)

const configVersion, configKind = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"

// fields is an object of kube-scheduler's config, whose fields differ between versions and are its to judge.
type fields = map[string]any

// Config says what goes into a KubeSchedulerConfiguration.
type Config struct {
	// Name is the schedulerName, and Address the extender's.
	Name, Address string
	// Kubeconfig is "" for the service account of kube-scheduler's own pod.
	Kubeconfig string
	// Base, if set, is a file with the user's own config, all of which stays.
	Base string
}

// base is the parts of a config to which berth adds.
type base struct {
	APIVersion       string   `json:"apiVersion"`
	Kind             string   `json:"kind"`
	ClientConnection fields   `json:"clientConnection"`
	LeaderElection   fields   `json:"leaderElection"`
	Profiles         []fields `json:"profiles"`
	Extenders        []fields `json:"extenders"`
}

// YAML returns the config.
func (c Config) YAML() ([]byte, error) {
	whole, b := fields{}, base{}
	if c.Base != "" {
		if err := c.readBase(&whole, &b); err != nil {
			return nil, err
		}
	}
	if len(b.Profiles) == 0 {
		b.Profiles = []fields{{}}
	}
	if len(b.Profiles) == 1 {
		b.Profiles[0] = withDefaults(b.Profiles[0], fields{"schedulerName": c.Name})
	}
	// Sampling comes before the extender, and could hide the one machine that fits.
	whole["percentageOfNodesToScore"] = 100
	for _, profile := range b.Profiles {
		delete(profile, "percentageOfNodesToScore")
	}
	if !slices.ContainsFunc(b.Profiles, func(profile fields) bool { return profile["schedulerName"] == c.Name }) {
		return nil, fmt.Errorf("%s: no profile has the schedulerName %s; pass the right one as --scheduler-name", c.Base, c.Name)
	}
	own := fields{
		"urlPrefix": "http://" + c.Address, "filterVerb": filterVerb, "bindVerb": bindVerb, "preemptVerb": preemptVerb,
		"nodeCacheCapable": true, "httpTimeout": "30s",
		// Otherwise kube-scheduler binds a pod itself when berth has refused to.
		"ignorable": false,
	}
	b.Extenders = slices.DeleteFunc(b.Extenders, func(other fields) bool { return other["urlPrefix"] == own["urlPrefix"] })
	if i := slices.IndexFunc(b.Extenders, func(other fields) bool { return other["bindVerb"] != nil && other["bindVerb"] != "" }); i >= 0 {
		return nil, fmt.Errorf("%s: the extender at %v binds pods, and kube-scheduler lets only one do that", c.Base, b.Extenders[i]["urlPrefix"])
	}
	// It comes last, so that no other takes away the one machine that it has booked.
	whole["profiles"], whole["extenders"] = b.Profiles, append(b.Extenders, own)
	if c.Kubeconfig != "" {
		whole["clientConnection"] = withDefaults(b.ClientConnection, fields{"kubeconfig": c.Kubeconfig})
	}
	if c.Name != corev1.DefaultSchedulerName {
		whole["leaderElection"] = withDefaults(b.LeaderElection, fields{"leaderElect": true, "resourceNamespace": "kube-system", "resourceName": c.Name + "-scheduler"})
	}
	return yaml.Marshal(withDefaults(whole, fields{"apiVersion": configVersion, "kind": configKind, "podMaxBackoffSeconds": 5}))
}

func (c Config) readBase(whole *fields, b *base) error {
	count := 0
	err := document.ReadFile(c.Base, nil, func(v *document.Value) error {
		if count++; count > 1 {
			return v.Errorf("there is more than one config")
		}
		if err := cmp.Or(document.Decode(v, whole), document.Decode(v, b)); err != nil {
			return err
		}
		if cmp.Or(b.APIVersion, configVersion) != configVersion || cmp.Or(b.Kind, configKind) != configKind {
			return v.Errorf("want a %s of %s, not this %s of %s", configKind, configVersion, b.Kind, b.APIVersion)
		}
		return nil
	})
	if err == nil && count == 0 {
		return document.FileError(c.Base, errors.New("it is empty"))
	}
	return err
}

func withDefaults(given, defaults fields) fields {
	for key, value := range given {
		if value != nil {
			defaults[key] = value
		}
	}
	return defaults
}
