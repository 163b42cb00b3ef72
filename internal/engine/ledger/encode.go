package ledger

import (
	"reflect"

	"github.com/berth/berth/device"
	"github.com/berth/berth/placement"
)

// encoder writes the bytes that encoding/json would, without its reflection,
// which took a quarter of an admission. A test holds the two together, also when
// a type gains a field.
type encoder struct {
	text []byte
	err  error
}

func (e *encoder) line(l *line) {
	e.open()
	e.key("seq").number(int64(l.Seq))
	if l.Head != nil {
		reflected(e.key("head"), l.Head)
	}
	optional(e, "uid", l.UID)
	if l.Pod != nil {
		e.key("pod").pod(l.Pod)
	}
	if len(l.Memory) > 0 {
		list(e.key("memory"), l.Memory, (*encoder).nodeMemory)
	}
	if l.Undo != nil {
		reflected(e.key("undo"), l.Undo)
	}
	if l.Rebuilt != (Loss{}) {
		reflected(e.key("rebuilt"), l.Rebuilt)
	}
	e.close()
}

func (e *encoder) mark(m *mark) {
	e.open()
	quote(e.key("id"), m.ID)
	e.key("length").number(m.Length)
	e.close()
}

func (e *encoder) pod(p *Pod) {
	e.open()
	if e.key("grant"); p.Grant == nil {
		e.raw("null")
	} else {
		e.grant(p.Grant)
	}
	if len(p.Runs) > 0 {
		reflected(e.key("runs"), p.Runs)
	}
	if len(p.Allocations) > 0 {
		list(e.key("allocations"), p.Allocations, (*encoder).allocation)
	}
	if len(p.Job) > 0 {
		reflected(e.key("job"), p.Job)
	}
	e.close()
}

func (e *encoder) allocation(a *Allocation) {
	e.open()
	quote(e.key("container"), a.Container)
	quote(e.key("resource"), a.Resource)
	e.key("ids").ids(a.IDs)
	if o := &a.Options; o.Mounts != nil || o.Files != nil || o.Annotations != nil || o.CDINames != nil {
		reflected(e.key("options"), o)
	} else if o.Env != nil {
		e.key("options").environment(o)
	}
	e.flag("adopted", a.Adopted)
	e.close()
}

func (e *encoder) environment(o *device.RunOptions) {
	e.open()
	table(e, "env", o.Env, quote[string])
	e.close()
}

func (e *encoder) grant(g *placement.Grant) {
	e.open()
	e.key("request").request(&g.Request)
	list(e.key("containers"), g.Containers, (*encoder).containerGrant)
	e.flag("unproven", g.Unproven)
	if len(g.Notes) > 0 {
		reflected(e.key("notes"), g.Notes)
	}
	if g.Shortfall != nil {
		reflected(e.key("shortfall"), g.Shortfall)
	}
	e.close()
}

func (e *encoder) request(r *placement.Request) {
	e.open()
	quote(e.key("uid"), r.UID)
	optional(e, "namespace", r.Namespace)
	optional(e, "name", r.Name)
	quote(e.key("qos"), r.QoS)
	list(e.key("containers"), r.Containers, (*encoder).container)
	table(e, "overhead", r.Overhead, (*encoder).number)
	table(e, "podLevel", r.PodLevel, (*encoder).number)
	if !reflect.ValueOf(&r.Intent).Elem().IsZero() {
		reflected(e.key("intent"), &r.Intent)
	}
	e.close()
}

func (e *encoder) container(c *placement.Container) {
	e.open()
	quote(e.key("name"), c.Name)
	optional(e, "role", c.Role)
	table(e, "requests", c.Requests, (*encoder).number)
	table(e, "fixedDevices", c.FixedDevices, (*encoder).ids)
	optional(e, "pinning", c.Pinning)
	e.close()
}

func (e *encoder) containerGrant(c *placement.ContainerGrant) {
	e.open()
	e.set("cpus", c.CPUs)
	e.set("idleCPUs", c.IdleCPUs)
	e.flag("alsoShared", c.AlsoShared)
	e.set("memoryNodes", c.MemoryNodes)
	if len(c.Memory) > 0 {
		list(e.key("memory"), c.Memory, (*encoder).block)
	}
	table(e, "devices", c.Devices, (*encoder).ids)
	e.flag("returned", c.Returned)
	e.close()
}

func (e *encoder) block(b *placement.Block) {
	e.open()
	quote(e.key("resource"), b.Resource)
	e.key("node").number(int64(b.Node))
	e.key("bytes").number(b.Bytes)
	e.close()
}

func (e *encoder) nodeMemory(m *placement.NodeMemory) {
	e.open()
	e.key("node").number(int64(m.Node))
	e.set("group", m.Group)
	if m.Assignments != 0 {
		e.key("assignments").number(int64(m.Assignments))
	}
	table(e, "used", m.Used, (*encoder).number)
	e.close()
}

func (e *encoder) ids(ids []placement.DeviceID) {
	list(e, ids, func(e *encoder, id *placement.DeviceID) { quote(e, *id) })
}
