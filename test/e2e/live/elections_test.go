//go:build e2e

package live

import (
	"encoding/json"
	"errors"
	"regexp"
	"time"

	"github.com/stretchr/testify/require"
)

// elections counts the changes of etcd's leader since the traffic began.
func (c cluster) elections() int { return c.etcdTerm() - c.firstTerm }

func (c cluster) etcdTerm() int {
	var members []struct{ Status struct{ RaftTerm int } }
	require.NoError(c.t, json.Unmarshal([]byte(c.Node("etcd-0").Run("/opt/holdfast/bin/etcdctl endpoint status --write-out=json")), &members))
	return members[0].Status.RaftTerm
}

// pausedElections returns the agents' record of each election that began and ended while etcd's clients were paused.
func (c cluster) pausedElections() (lines []string) {
	for _, journal := range c.onEach("journalctl --quiet --output=cat --unit holdfast-agent") {
		lines = append(lines, regexp.MustCompile(`stepped down while .*`).FindAllString(journal, -1)...)
	}
	return lines
}

// aPauseEndsByItself asks as a leader does, and never says that the pause is over.
func aPauseEndsByItself(c cluster) {
	dial := c.Node("etcd-1").Dialer(2379)
	c.Eventually("a connection to wait", func() error {
		c.Node("etcd-0").Run("/opt/holdfast/bin/etcdctl put /holdfast/step-down pause")
		for range 40 {
			start := time.Now()
			connection, err := dial(c.t.Context(), "tcp", "")
			require.NoError(c.t, err)
			require.NoError(c.t, connection.Close())
			// TCP sends a connection's first packet again after a second.
			if time.Since(start) >= time.Second {
				return nil
			}
			time.Sleep(50 * time.Millisecond)
		}
		return errors.New("none has")
	})
}
