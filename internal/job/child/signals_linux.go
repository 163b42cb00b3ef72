package child

import (
	"math/bits"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal     = 64
	signalSetBytes = lastSignal / 8
	// firstRealtime is the first that the Go runtime lets a program catch.
	firstRealtime = 35
)

type signalSet [lastSignal / bits.UintSize]uint

func setOf(sig unix.Signal) (set signalSet) {
	set[(sig-1)/bits.UintSize] = 1 << ((sig - 1) % bits.UintSize)
	return set
}

// sigaction has room for the kernel's struct. The zero value is the default action.
type sigaction struct {
	handler uintptr
	_       [4]uintptr
}

const handlerIgnore = 1

// siginfo is the kernel's struct for a signal that a process sent.
type siginfo struct {
	signal, _, _ int32
	_            [0]uintptr
	sender       int32
	_            [112]byte
}

// swapAction returns a signal's action, and replaces it unless action is nil.
func swapAction(sig unix.Signal, action *sigaction) (old sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), signalSetBytes, 0, 0)
	return old
}

// inheritedActions returns what this program was started with, as far as the Go
// runtime has left it to be seen.
var inheritedActions = sync.OnceValue(func() (actions [lastSignal + 1]sigaction) {
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if swapAction(sig, nil).handler == handlerIgnore {
			actions[sig].handler = handlerIgnore
		}
	}
	return actions
})

var stopSignals = []unix.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}

// relayed lists the signals that are meant for the command. The rest concern
// this process itself: its faults, pipes, children and runtime.
func relayed() []os.Signal {
	signals := []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM,
		unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGWINCH, unix.SIGVTALRM, unix.SIGIO, unix.SIGPWR,
	}
	for sig := unix.Signal(firstRealtime); sig <= lastSignal; sig++ {
		signals = append(signals, sig)
	}
	return signals
}

// stopSelf stops this process as the signal would have, had it not been caught,
// and returns once it is continued.
func stopSelf(sig unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	caught := swapAction(sig, &sigaction{})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // A thread may always signal itself.
	swapAction(sig, &caught)
}
