package roster

import (
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// run starts a pinned pod of the API server's, whose sandbox, container and UID are all called id.
func (s *scene) run(name, id string) *Pod {
	sandbox := sandboxOf(id, resources(2, 1), cri.SourceAnnotation, "api")
	sandbox.UID = placement.PodUID(id)
	sandbox.Name = name
	s.create(sandbox, id, resources(2, 1))
	s.terms.Now = s.terms.Now.Add(time.Second)
	return s.Pods[sandbox.UID]
}

func TestHowLongAPodIsWaitedFor(t *testing.T) {
	const forEver = 24 * time.Hour
	stop := func(s *scene) { s.StopSandbox("db", s.terms.Now) }
	reboot := func(s *scene) { s.Prune(cri.Listing{}, s.terms.Now, s.terms.Now) }
	lists := func(s *scene, names ...string) {
		listed := map[string]podresources.Chosen{}
		for _, name := range names {
			listed["ns/"+name] = podresources.Chosen{}
		}
		s.HearKubelet(listed, s.terms.Now)
	}
	for name, c := range map[string]struct {
		events  func(*scene, *Pod)
		apiAway bool
		lasts   time.Duration
	}{
		"stopped": {events: func(s *scene, _ *Pod) { stop(s) }, lasts: sandboxWait},
		"lost":    {events: func(s *scene, _ *Pod) { reboot(s) }, lasts: rebootWait},
		"alive":   {events: func(s *scene, p *Pod) { stop(s); p.Hear(Alive) }, lasts: forEver},
		"ending":  {events: func(s *scene, p *Pod) { p.Hear(Ending); p.Hear(Unheard); stop(s) }},
		"deleted": {events: func(s *scene, p *Pod) { stop(s); p.Hear(Deleted) }},
		"removed": {events: func(s *scene, p *Pod) { s.RemoveSandbox(p.UID, "db", s.terms.Now) }},
		"an older sandbox is removed": {
			events: func(s *scene, p *Pod) { stop(s); s.RemoveSandbox(p.UID, "older", s.terms.Now) }, lasts: sandboxWait,
		},
		"deleted while it runs": {events: func(_ *scene, p *Pod) { p.Hear(Deleted) }, lasts: forEver},
		"one of two sandboxes stops": {
			events: func(s *scene, p *Pod) {
				second := *p.Pod
				second.Sandbox = "second"
				s.AddPod(&second, s.terms.Now)
				stop(s)
				stop(s)
			},
			lasts: forEver,
		},
		"no kubelet made it":        {events: func(s *scene, p *Pod) { clear(p.Annotations); stop(s) }},
		"its name is taken":         {events: func(s *scene, _ *Pod) { stop(s); s.Supersede(s.run("db", "next")) }},
		"the kubelet lists others":  {events: func(s *scene, _ *Pod) { stop(s); s.run("web", "web"); lists(s, "web") }},
		"the kubelet lists it":      {events: func(s *scene, _ *Pod) { stop(s); s.run("web", "web"); lists(s, "web", "db") }, lasts: sandboxWait - time.Second},
		"the kubelet has just come": {events: func(s *scene, _ *Pod) { reboot(s); lists(s, "etcd") }, lasts: rebootWait},
		"the cluster is down":       {events: func(s *scene, _ *Pod) { reboot(s) }, apiAway: true, lasts: forEver},
		"the watch breaks long after the last look": {
			events: func(s *scene, p *Pod) {
				stop(s)
				p.Hear(Alive)
				s.DropEnded(s.terms.Now, false, nil)
				s.terms.Now = s.terms.Now.Add(time.Hour)
				p.Hear(Unheard)
			},
			lasts: rebootWait + time.Second,
		},
		"only berth is cut off": {
			events: func(s *scene, _ *Pod) { reboot(s); s.run("web", "web") }, apiAway: true, lasts: rebootWait - time.Second,
		},
	} {
		s := newScene(t)
		p := s.run("db", "db")
		c.events(s, p)
		var lasted time.Duration
		for lasted < forEver && !slices.Contains(s.DropEnded(s.terms.Now.Add(lasted+1), c.apiAway, nil), p) {
			lasted += time.Second
		}
		if lasted != c.lasts {
			t.Errorf("%s: the pod lasted %s, want %s", name, lasted, c.lasts)
		}
	}
}

func TestOnlyAPodThatWasSeenToGoGivesWay(t *testing.T) {
	s := newScene(t)
	unseen, static, deleted := s.run("unseen", "a"), s.run("static", "b"), s.run("deleted", "c")
	static.Annotations[cri.SourceAnnotation] = "file"
	for _, p := range []*Pod{static, deleted} {
		p.SetManifest(manifest(spec(string(p.UID), placement.App, 2)))
	}
	for _, p := range []*Pod{unseen, static, deleted} {
		p.Hear(Deleted)
	}
	if pods := s.GiveWay(); !slices.Equal(pods, []*Pod{deleted}) || s.Lingering() {
		t.Errorf("%v gave way", pods)
	}
}

func TestAPodThatWasWronglyTakenForDeletedKeepsItsClaim(t *testing.T) {
	s := newScene(t)
	s.run("web", "web")
	db := s.run("db", "db")
	some, all := map[string]podresources.Chosen{"ns/web": {}}, map[string]podresources.Chosen{"ns/web": {}, "ns/db": {}}
	s.HearKubelet(some, s.terms.Now)
	s.HearKubelet(all, s.terms.Now)
	if s.Lingering() {
		t.Fatal("a pod that a starting kubelet had yet to list would give way")
	}

	s.HearKubelet(some, s.terms.Now)
	s.GiveWay()
	db.Stale = false
	db.Hear(Alive)
	if db.gaveWay || !db.Stale {
		t.Fatal("a pod that lives does not ask for its CPUs again")
	}

	db.Hear(Unheard)
	s.HearKubelet(some, s.terms.Now)
	s.run("db", "next")
	s.HearKubelet(all, s.terms.Now)
	if !s.Lingering() {
		t.Error("a pod was taken for the one that has its name")
	}
}

func TestWaitingPodsRankByPriorityThenAge(t *testing.T) {
	s := newScene(t)
	young, old, urgent := s.run("a", "a"), s.run("b", "b"), s.run("c", "c")
	urgent.Priority = 1
	old.Created = s.terms.Now.Add(-time.Hour)
	for _, p := range s.Pods {
		p.Stale = true
	}
	if due := s.Due(); !slices.Equal(due, []*Pod{urgent, old, young}) {
		t.Errorf("the order is %v", due)
	}
}
