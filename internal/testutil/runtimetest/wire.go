package runtimetest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// wire carries NRI between the plugin and the runtime, so that it can be cut.
type wire struct {
	mu      sync.Mutex
	blocked bool
	links   map[*link]bool
}

type link struct {
	plugin, runtime net.Conn
	// deaf loses what the plugin says.
	deaf atomic.Bool
}

func newWire(tb testing.TB, outer, inner string) *wire {
	tb.Helper()
	listener, err := net.Listen("unix", outer)
	if err != nil {
		tb.Fatal(err)
	}
	w := &wire{links: map[*link]bool{}}
	tb.Cleanup(func() {
		listener.Close()
		w.setBlocked(true)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			w.connect(conn, inner)
		}
	}()
	return w
}

func (w *wire) connect(plugin net.Conn, inner string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := &link{plugin: plugin}
	if !w.blocked {
		l.runtime, _ = net.Dial("unix", inner) // The plugin sees a failure as a closed connection.
	}
	if l.runtime == nil {
		plugin.Close()
		return
	}
	w.links[l] = true
	go w.carry(l, l.runtime, l.plugin)
	go w.carry(l, l.plugin, l.runtime)
}

func (w *wire) carry(l *link, from, to net.Conn) {
	buffer := make([]byte, 1<<16)
	for {
		n, err := from.Read(buffer)
		if err == nil && (from != l.plugin || !l.deaf.Load()) {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	from.Close()
	to.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.links, l)
}

func (w *wire) setBlocked(blocked bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.blocked = blocked; blocked {
		for l := range w.links {
			l.plugin.Close()
			l.runtime.Close()
		}
	}
}

// deafen loses the replies on the present connections.
func (w *wire) deafen() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for l := range w.links {
		l.deaf.Store(true)
	}
}
