package offline

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// runInNamespace runs this test binary again in a new network namespace, since a Go process cannot move all its threads
// into one. An error means that no test has run.
func runInNamespace() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	// The child is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, attributes := range []syscall.SysProcAttr{asRoot(), asAnyUser()} {
		attributes.Pdeathsig = syscall.SIGKILL
		command := func(stage string) *exec.Cmd {
			cmd := exec.Command(self, os.Args[1:]...)
			cmd.Env, cmd.SysProcAttr = append(os.Environ(), stageVariable+"="+stage), &attributes
			return cmd
		}
		// Ubuntu grants the namespace, and then refuses to bring its loopback up.
		if err = command(stageProbe).Run(); err != nil {
			continue
		}
		tests := command(stageTests)
		tests.Stdin, tests.Stdout, tests.Stderr = os.Stdin, os.Stdout, os.Stderr
		err = tests.Run()
		if exit, ran := errors.AsType[*exec.ExitError](err); ran {
			return max(exit.ExitCode(), 1), nil
		}
		return 0, err
	}
	return 0, err
}

func asRoot() syscall.SysProcAttr { return syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET} }

// asAnyUser keeps the user's own IDs, so that file permissions apply as they do outside.
func asAnyUser() syscall.SysProcAttr {
	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	return syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: same(os.Getuid()), GidMappings: same(os.Getgid()),
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
	}
}

func enableLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("bringing loopback up: %w", err)
	}
	return nil
}
