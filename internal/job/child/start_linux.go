package child

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/topology"
)

// Modes of set_mempolicy, which also wants one more than the bits in its mask.
const (
	modePreferred = 1
	modeBind      = 2
	maxNodeBits   = topology.MaxNodes + 1
)

const shell = "/bin/sh"

// Process is a command that has been started. A program has one at a time,
// because it takes over the program's signals and children.
type Process struct {
	PID     int
	name    string
	socket  *os.File
	witness *witness
	signals chan os.Signal
	reaped  bool
}

// Start forks a process for the command and holds it until Proceed. It inherits
// this program's descriptors, process group and limits. The caller must Close it.
func Start(command *Command) (*Process, error) {
	if strings.HasPrefix(runtime.GOARCH, "mips") {
		return nil, errors.New("jobs cannot be started on MIPS, whose signals have another layout")
	}
	plan, err := newHeldPlan(command)
	if err != nil {
		return nil, err
	}
	// Adopting the command's orphans lets Wait tell whether any are left.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	// Go raises the limit on open files, and puts it back only for an exec of
	// its own. This one fails, having done that.
	_ = syscall.Exec("", nil, nil)

	p := &Process{name: command.Args[0], signals: make(chan os.Signal, 256)}
	signal.Notify(p.signals, relayed()...)
	// Or a message to a standard error that nobody reads would end this program.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	if err = p.fork(plan, command.Cgroup); err != nil {
		return nil, err
	}
	if p.witness, err = startWitness(); err == nil {
		_, err = io.ReadFull(p.socket, make([]byte, 1))
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("cannot start a process: %w", err)
	}
	return p, nil
}

func newHeldPlan(command *Command) (*heldPlan, error) {
	path, pathErr := unix.BytePtrFromString(command.Path)
	args, argsErr := syscall.SlicePtrFromStrings(command.Args)
	env, envErr := syscall.SlicePtrFromStrings(command.Env)
	if err := cmp.Or(pathErr, argsErr, envErr); err != nil {
		return nil, &ExecError{command.Args[0], err}
	}
	plan := &heldPlan{
		path: path, args: &args[0], env: &env[0], self: '0', actions: inheritedActions(),
		policyMode: modePreferred, policyNodes: proc.MaskOf(command.MemoryPolicy.Nodes),
	}
	if command.MemoryPolicy.Bind {
		plan.policyMode = modeBind
	}
	if isText(command.Path) {
		plan.shell = &[]byte(shell + "\x00")[0]
		plan.shellArgs = &append([]*byte{plan.shell, path}, args[1:]...)[0]
	}
	return plan, nil
}

// isText tells a script without "#!", which a shell would run, from a program
// for another machine.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, 80))
	return err == nil && !bytes.Contains(head, []byte{0})
}

func (p *Process) fork(plan *heldPlan, group cgroup.Group) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer unix.Close(theirs)
	plan.socket = uintptr(theirs)
	if raw, err := ours.SyscallConn(); err == nil {
		_ = raw.Control(func(file uintptr) { plan.parentSocket = file }) // It fails only once closed.
	}
	var into *cloneArgs
	for _, dir := range group.Folders() {
		path, mode := dir, unix.O_PATH
		if group.Version == cgroup.V1 {
			path, mode = filepath.Join(dir, "tasks"), unix.O_WRONLY
		}
		file, err := unix.Open(path, mode|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		defer unix.Close(file)
		if group.Version == cgroup.V1 {
			plan.taskFiles = append(plan.taskFiles, uintptr(file))
		} else {
			into = &cloneArgs{flags: unix.CLONE_INTO_CGROUP, exitSignal: uint64(unix.SIGCHLD), cgroup: uint64(file)}
		}
	}
	var restore func()
	plan.mask, restore = blockSignals()
	p.PID, err = forkResult(forkHeld(plan, into))
	restore()
	if p.socket = ours; err != nil {
		ours.Close()
	}
	return err
}

// socketPair returns an end that honours deadlines and one that blocks.
func socketPair() (ours *os.File, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true) // It fails only for a bad descriptor.
	return os.NewFile(uintptr(ends[0]), "socket"), ends[1], nil
}

// CheckMemoryPolicy returns why this process may not use memory policies, if it
// may not: kernels without NUMA and some sandboxes lack them.
func CheckMemoryPolicy() error {
	if _, errno := call(unix.SYS_GET_MEMPOLICY, 0, 0, 0, 0); errno != 0 {
		return os.NewSyscallError("get_mempolicy", errno)
	}
	return nil
}

// Proceed lets the process become the command, and returns once it has. If the
// command cannot be run the error is an *ExecError.
func (p *Process) Proceed(withMemoryPolicy bool) error {
	gate := byte(gatePlain)
	if withMemoryPolicy {
		gate = gateWithMemoryPolicy
	}
	// Unless it reports a failure, the process has either run the command or
	// been killed, and Wait tells which.
	_, _ = p.socket.Write([]byte{gate})
	var failed failure
	if n, _ := io.ReadFull(p.socket, bytesOf(&failed)); n == 0 {
		return nil
	}
	if failed.call == unix.SYS_SET_MEMPOLICY {
		return os.NewSyscallError("set_mempolicy", syscall.Errno(failed.errno))
	}
	return &ExecError{p.name, syscall.Errno(failed.errno)}
}

// Close ends a process that is still held, and reaps what is left. Signals stay
// caught, so that the caller can tidy up. Closing twice does nothing.
func (p *Process) Close() {
	p.socket.Close()
	if !p.reaped {
		_ = unix.Kill(p.PID, unix.SIGKILL) // It is our child, and not reaped yet.
		reap(p.PID)
		p.reaped = true
	}
	if p.witness != nil {
		p.witness.reap()
		p.witness = nil
	}
}

func reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
