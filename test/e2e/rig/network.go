//go:build e2e

package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	subnet = "10.77.0."
	// servicesAddress has AWS and the mirror on port 443, and AWS without TLS on port 4566.
	servicesAddress = subnet + "1"
	balancerAddress = subnet + "2"
	firstEtcdHost   = 10
	firstOtherHost  = 20
)

// network is a namespace that has no name: it lasts as long as this open file, or a process inside it.
type network struct{ namespace *os.File }

func newNetwork() (*network, error) {
	n := &network{}
	err := onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace: %w", err)
		}
		if n.namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	})
	if err != nil {
		return nil, err
	}
	return n, n.ip(
		"link set lo up",
		"link add bridge0 address 02:00:00:00:00:01 type bridge",
		"address add "+servicesAddress+"/24 dev bridge0",
		"address add "+balancerAddress+"/24 dev bridge0",
		"link set bridge0 up",
	)
}

// onOwnThread lets f change its thread's network namespace, and changes it back. Letting the thread end instead would
// kill every process that it had ever started with a parent-death signal.
func onOwnThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err)
		}
	}()
	return f()
}

func (n *network) inside(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(n.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

func (n *network) listen(address string) (listener net.Listener, err error) {
	err = n.inside(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	})
	return listener, err
}

// dial takes a numeric address, for which the socket is made on the calling thread.
func (n *network) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = n.inside(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}

func (n *network) command(args ...string) *exec.Cmd {
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.namespace.Fd())
	cmd := exec.Command("nsenter", append([]string{"--net=" + path}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (n *network) ip(commands ...string) error {
	cmd := n.command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := output(cmd)
	return err
}

// connect gives a process an eth0 on the bridge. Like an ENI's, its hardware address goes with the IP address.
func (n *network) connect(pid, host int) error {
	link := fmt.Sprintf("veth%d", pid)
	return n.ip(
		fmt.Sprintf("link add %s type veth peer name eth0 address %s netns %d", link, hardwareAddress(host), pid),
		fmt.Sprintf("link set %s master bridge0 up", link),
		fmt.Sprintf("route replace %s via %s%d", podSubnet(host), subnet, host),
	)
}

func podSubnet(host int) string { return fmt.Sprintf("10.244.%d.0/24", host) }
