// Package ledgertest has a disk in memory that can fail or lose power at any step.
package ledgertest

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"github.com/berth/berth/internal/engine/ledger"
)

// ErrDead is what a process gets from the disk once it has been killed.
var ErrDead = errors.New("the process is dead")

// Disk is one folder that keeps apart what is written and what is synced.
type Disk struct {
	mu          sync.Mutex
	names       map[string]*inode
	syncedNames map[string]*inode
}

type inode struct {
	data, synced []byte
	// locks says of each holder whether it is exclusive.
	locks map[*file]bool
}

// NewDisk returns a disk that durably holds these files.
func NewDisk(files map[string][]byte) *Disk {
	d := &Disk{names: map[string]*inode{}}
	for name, data := range files {
		d.names[name] = &inode{slices.Clone(data), slices.Clone(data), map[*file]bool{}}
	}
	d.syncedNames = maps.Clone(d.names)
	return d
}

// Files returns what a process would read now.
func (d *Disk) Files() map[string][]byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	files := map[string][]byte{}
	for name, node := range d.names {
		files[name] = slices.Clone(node.data)
	}
	return files
}

// AfterPowerLoss returns a disk on which each name and file that was not synced
// is, by chance, as it was, as it is, or torn.
func (d *Disk) AfterPowerLoss(random *rand.Rand) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	names := d.syncedNames
	if random.IntN(3) == 0 {
		names = d.names
	}
	files := map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		files[name] = names[name].torn(random)
	}
	return NewDisk(files)
}

func (n *inode) torn(random *rand.Rand) []byte {
	same := 0
	for same < min(len(n.data), len(n.synced)) && n.data[same] == n.synced[same] {
		same++
	}
	cut := same + random.IntN(len(n.data)-same+1)
	data := slices.Clone(n.data)
	switch random.IntN(5) {
	case 0:
		return n.synced
	case 1:
		return data[:cut]
	case 2:
		clear(data[cut:])
	case 3:
		clear(data[same:cut])
	}
	return data
}

// Process is one process's view of the disk, and a ledger.Folder.
type Process struct {
	disk *Disk
	// Fault, if set, is asked before each step that changes the disk. A write that
	// it fails is half done. ErrDead fails all that follows, and frees the locks.
	Fault func(step string) error
	dead  bool
}

// Process starts a process.
func (d *Disk) Process() *Process { return &Process{disk: d} }

// do runs one call. An empty step changes nothing, and cannot be failed.
func (p *Process) do(step string, work func() error) error {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	if p.dead {
		return ErrDead
	}
	if step != "" && p.Fault != nil {
		if err := p.Fault(step); err != nil {
			p.dead = errors.Is(err, ErrDead)
			return err
		}
	}
	return work()
}

// Prepare implements ledger.Folder.
func (p *Process) Prepare(bool) error { return nil }

// Open implements ledger.Folder.
func (p *Process) Open(name string, flag int) (ledger.File, error) {
	f, step := &file{process: p, name: name}, ""
	if flag&os.O_RDWR != 0 {
		step = "open"
	}
	err := p.do(step, func() error {
		if f.node = p.disk.names[name]; f.node == nil && flag&os.O_CREATE == 0 {
			return fs.ErrNotExist
		} else if f.node == nil {
			f.node = &inode{locks: map[*file]bool{}}
			p.disk.names[name] = f.node
		}
		if flag&os.O_TRUNC != 0 {
			f.node.data = nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Rename implements ledger.Folder.
func (p *Process) Rename(from, to string) error {
	return p.do("rename", func() error {
		p.disk.names[to] = p.disk.names[from]
		delete(p.disk.names, from)
		return nil
	})
}

// Remove implements ledger.Folder.
func (p *Process) Remove(name string) error {
	return p.do("remove", func() error {
		delete(p.disk.names, name)
		return nil
	})
}

// Sync implements ledger.Folder.
func (p *Process) Sync() error {
	return p.do("sync", func() error {
		p.disk.syncedNames = maps.Clone(p.disk.names)
		return nil
	})
}

type file struct {
	process *Process
	name    string
	node    *inode
}

func (f *file) ReadAt(into []byte, offset int64) (n int, err error) {
	err = f.process.do("", func() error {
		if n = copy(into, f.node.data[min(int(offset), len(f.node.data)):]); n < len(into) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) WriteAt(data []byte, offset int64) (n int, err error) {
	write := func(end int) func() error {
		return func() error {
			f.node.resize(max(len(f.node.data), int(offset)+end))
			n = copy(f.node.data[offset:], data[:end])
			return nil
		}
	}
	if err = f.process.do("", write(len(data)/2)); err == nil {
		err = f.process.do("write", write(len(data)))
	}
	return n, err
}

func (n *inode) resize(size int) {
	n.data = append(n.data, make([]byte, max(size-len(n.data), 0))...)[:size]
}

func (f *file) Truncate(size int64) error {
	return f.process.do("truncate", func() error {
		f.node.resize(int(size))
		return nil
	})
}

func (f *file) Sync() error {
	return f.process.do("sync", func() error {
		f.node.synced = slices.Clone(f.node.data)
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.process.do("", func() error {
		if size = int64(len(f.node.data)); f.process.disk.names[f.name] != f.node {
			return fs.ErrNotExist
		}
		return nil
	})
	return size, err
}

func (f *file) TryLock(exclusive bool) (taken bool, err error) {
	err = f.process.do("", func() error {
		for holder, alone := range f.node.locks {
			if holder != f && !holder.process.dead && (alone || exclusive) {
				return nil
			}
		}
		f.node.locks[f], taken = exclusive, true
		return nil
	})
	return taken, err
}

func (f *file) Unlock() error {
	return f.process.do("", func() error {
		delete(f.node.locks, f)
		return nil
	})
}

func (f *file) Close() error { return f.Unlock() }
