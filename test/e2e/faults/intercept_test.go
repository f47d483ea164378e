//go:build e2e && linux

package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

// A filter can only be installed from inside a process, so this test binary runs again as a launcher.
const launcherArg = "intercept-and-exec"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == launcherArg {
		panic(launch(os.Args[2:]))
	}
	harness.Main(m)
}

// operations are the system calls by which Go changes files.
var operations = map[int32]string{
	unix.SYS_OPENAT: "create", unix.SYS_WRITE: "write", unix.SYS_FSYNC: "fsync", unix.SYS_MKDIRAT: "mkdir",
	unix.SYS_RENAMEAT: "rename", unix.SYS_LINKAT: "link", unix.SYS_UNLINKAT: "unlink", unix.SYS_SYMLINKAT: "symlink",
}

// launch sends the listener of a new filter down descriptor 3, and becomes the command.
func launch(command []string) error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for number := range operations {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	// Without the second flag, Go's preemption signals would make one call count twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if err := unix.Sendmsg(3, []byte{0}, unix.UnixRights(int(listener)), nil, 0); err != nil {
		return err
	}
	return syscall.Exec(command[0], command, os.Environ())
}

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	notification struct {
		ID            uint64
		Thread, Flags uint32
		Number        int32
		Arch          uint32
		Address       uint64
		Args          [6]uint64
	}
	response struct {
		ID    uint64
		Value int64
		Error int32
		Flags uint32
	}
)

func ioctl[T any](fd int, request uintptr, argument *T) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
	return errno == 0
}

// changesAFile leaves out reading, pipes and sockets, and the command's own children, such as an editor.
func (n notification) changesAFile(pid int) bool {
	task := fmt.Sprintf("/proc/%d/task/%d", pid, n.Thread)
	switch _, err := os.Stat(task); {
	case err != nil:
		return false
	case n.Number == unix.SYS_OPENAT:
		return n.Args[2]&unix.O_CREAT != 0
	case n.Number == unix.SYS_WRITE:
		info, err := os.Stat(fmt.Sprint(task, "/fd/", n.Args[0]))
		return err == nil && info.Sys().(*syscall.Stat_t).Mode&unix.S_IFMT == unix.S_IFREG
	}
	return true
}

type fault string

const (
	kill     fault = "kill"
	fullDisk fault = "full disk"
)

// runWithFault runs holdfast with a fault at its at-th file operation. A full disk stays full. It returns that
// operation's name, which is empty if the command made fewer.
func runWithFault(p *harness.Project, command, stdin string, f fault, at int) (result harness.Result, struck string) {
	return runProgramWithFault(p, harness.Binary(), command, stdin, f, at)
}

func runProgramWithFault(p *harness.Project, program, command, stdin string, f fault, at int) (result harness.Result, struck string) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(p.T, err)
	defer unix.Close(pair[0])
	self, err := os.Executable()
	require.NoError(p.T, err)
	cmd := p.Command(self, append([]string{launcherArg, program}, strings.Fields(command)...)...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "launcher")}
	require.NoError(p.T, cmd.Start())
	require.NoError(p.T, cmd.ExtraFiles[0].Close())

	rights := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	require.NoError(p.T, err)
	require.NotZero(p.T, size, "the kernel gave no seccomp listener")
	listener := int(binary.NativeEndian.Uint32(rights[unix.CmsgLen(0):]))
	defer unix.Close(listener)

	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // its status is in the result
		close(ended)
	}()
	// The listener hangs up when the command and all its children are gone.
	for count, watch := 0, []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}; watch[0].Revents&unix.POLLHUP == 0; {
		var call notification
		if _, err := unix.Poll(watch, -1); err != nil || watch[0].Revents&unix.POLLIN == 0 || !ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) {
			continue
		}
		answer := response{ID: call.ID, Flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if call.changesAFile(cmd.Process.Pid) {
			if count++; count == at {
				struck = operations[call.Number]
			}
			switch {
			case count >= at && f == kill:
				_ = cmd.Process.Kill() // another thread's call may have done it already
				continue
			case count >= at && call.Number != unix.SYS_UNLINKAT:
				answer = response{ID: call.ID, Error: -int32(unix.ENOSPC)}
			}
		}
		ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer)
	}
	<-ended
	return harness.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, struck
}
