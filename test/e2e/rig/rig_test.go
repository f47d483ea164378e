//go:build e2e

package rig_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const endingVariable = "RIG_TEST_ENDING"

// TestLeavesNothingBehind runs itself in a child process, which boots a machine and then ends badly.
func TestLeavesNothingBehind(t *testing.T) {
	if ending := os.Getenv(endingVariable); ending != "" {
		endBadly(t, ending)
	}
	for _, ending := range []string{"failed", "killed"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			temp := t.TempDir()
			child := exec.Command(os.Args[0], "-test.run=^TestLeavesNothingBehind$")
			child.Env = append(os.Environ(), endingVariable+"="+ending, "TMPDIR="+temp)
			out, err := child.CombinedOutput()
			require.Error(t, err)
			namespaces := regexp.MustCompile(`(?:net|mnt|pid):\[\d+\]`).FindAllString(string(out), -1)
			require.Len(t, namespaces, 4, "%s", out)

			// A namespace that nothing is in and nothing has mounted is gone, with its mounts and interfaces.
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.Empty(t, processesOf(temp, namespaces))
			}, time.Minute, 200*time.Millisecond)
			mounts, err := os.ReadFile("/proc/self/mountinfo")
			require.NoError(t, err)
			for _, trace := range append(namespaces, temp) {
				assert.NotContains(t, string(mounts), trace)
			}

			if ending == "failed" {
				assert.Regexp(t, `(?s)journal of doomed:.*the cause of it all`, string(out))
				files, err := os.ReadDir(temp)
				require.NoError(t, err)
				assert.Empty(t, files)
				cgroups, err := exec.Command("find", "/sys/fs/cgroup", "-ignore_readdir_race",
					"-name", "holdfast-rig-"+strconv.Itoa(child.Process.Pid)+"-*", "-print",
					"-o", "-name", "holdfast-rig-*", "-prune").Output()
				require.NoError(t, err)
				assert.Empty(t, string(cgroups))
			}
		})
	}
}

func endBadly(t *testing.T, ending string) {
	r := rig.New(t)
	machine := r.BootMachine("doomed", "#!/bin/sh\necho the cause of it all | systemd-cat\n", rig.BootOptions{})
	require.Empty(t, machine.Run("ip route show default"))
	fmt.Println(machine.Run("readlink /proc/1/ns/{net,mnt,pid}"))
	network, err := r.Command("readlink", "/proc/self/ns/net").Output()
	require.NoError(t, err)
	fmt.Println(string(network))
	if ending == "killed" {
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	t.Fatal("failing on purpose")
}

// processesOf lists the processes that are in one of the namespaces, or that inherited the child's TMPDIR.
func processesOf(temp string, namespaces []string) []string {
	var found []string
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		environment, _ := os.ReadFile(process + "/environ")
		belongs := bytes.Contains(environment, []byte("TMPDIR="+temp))
		for _, namespace := range namespaces {
			kind, _, _ := strings.Cut(namespace, ":")
			link, _ := os.Readlink(process + "/ns/" + kind)
			belongs = belongs || link == namespace
		}
		if belongs {
			command, _ := os.ReadFile(process + "/cmdline")
			found = append(found, process+" "+string(command))
		}
	}
	return found
}
