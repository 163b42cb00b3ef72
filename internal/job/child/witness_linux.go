package child

import (
	"io"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/host/proc"
)

// witness is an idle process in our process group, with every signal blocked.
//
// The command shares that group too, as pipelines and job control require, so it
// gets Ctrl-C and kill(-pgid) directly and we must not pass those on. Nothing in a
// signal says that it went to a group; but then the witness has it pending. The
// kernel signals a group's newest member first, so the witness has it before we do.
type witness struct {
	pid    int
	socket *os.File
}

const witnessTimeout = 5 * time.Second

func startWitness() (*witness, error) {
	self, err := proc.ReadStat(os.Getpid())
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer unix.Close(theirs)
	// Without /dev/zero the witness merely keeps our command line.
	zeros, err := unix.Open("/dev/zero", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(zeros)
	}
	open, err := proc.Descriptors()
	if err != nil {
		ours.Close()
		return nil, err
	}
	plan := &witnessPlan{
		socket: uintptr(theirs), zeros: uintptr(zeros),
		close:     slices.DeleteFunc(open, func(file int) bool { return file == theirs }),
		name:      &[]byte("signal-witness\x00")[0],
		argsStart: self.ArgsStart, argsSize: self.ArgsEnd - self.ArgsStart,
	}
	_, restore := blockSignals()
	pid, err := forkResult(forkWitness(plan))
	restore()
	if err != nil {
		ours.Close()
		return nil, err
	}
	return &witness{pid, ours}, nil
}

// saw reports whether the whole group was sent this signal since the last
// question. When in doubt it says no: twice is better than never.
func (w *witness) saw(sig unix.Signal) bool {
	if stat, err := proc.ReadStat(w.pid); err == nil && stat.Stopped {
		_ = unix.Kill(w.pid, unix.SIGCONT) // If this fails, so does the question.
		defer w.ask(unix.SIGCONT)
	}
	info := w.ask(sig)
	// An init system signals each process of a service, which the command may
	// have left for a cgroup of its own.
	return info.signal != 0 && info.sender != 1 && int(info.sender) != os.Getpid()
}

func (w *witness) ask(sig unix.Signal) (info siginfo) {
	asked := setOf(sig)
	err := w.socket.SetDeadline(time.Now().Add(witnessTimeout))
	if err == nil {
		_, err = w.socket.Write(bytesOf(&asked))
	}
	if err == nil {
		_, err = io.ReadFull(w.socket, bytesOf(&info))
	}
	if err != nil {
		// A late answer would be taken for the next one.
		w.dismiss()
		return siginfo{}
	}
	return info
}

func (w *witness) dismiss() {
	w.socket.Close()
	_ = unix.Kill(w.pid, unix.SIGKILL) // It is our child, and not reaped yet.
}

func (w *witness) reap() {
	w.dismiss()
	reap(w.pid)
}

func bytesOf[T signalSet | siginfo | failure](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
