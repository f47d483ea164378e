//go:build e2e

package rig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// targetGroup has the properties of the API's target group.
type targetGroup struct {
	Port                                                  int
	HealthCheckProtocol, HealthCheckPath                  string
	HealthCheckIntervalSeconds, HealthCheckTimeoutSeconds int
	HealthyThresholdCount, UnhealthyThresholdCount        int
}

// target is a controller that is registered with the balancer, from its launch until it is terminated.
type target struct {
	node    *Node
	address string
	healthy atomic.Bool
	stop    func()
}

func (n *Node) register() {
	ctx, stop := context.WithCancel(context.Background())
	t := &target{node: n, address: fmt.Sprint(n.Address, ":", n.group.targetGroup.Port), stop: stop}
	n.target.Store(t)
	go t.watch(ctx, n.group.targetGroup)
}

func (n *Node) deregister() {
	if t := n.target.Swap(nil); t != nil {
		t.stop()
	}
}

// Healthy reports whether the balancer takes a controller for healthy.
func (n *Node) Healthy() bool {
	t := n.target.Load()
	return t != nil && t.healthy.Load()
}

// WaitHealthy waits until the balancer takes a controller for healthy. For any other node it returns at once.
func (n *Node) WaitHealthy() {
	n.rig.t.Helper()
	n.rig.Eventually(n.String()+" to pass the balancer's health checks", func() error {
		if n.target.Load() != nil && !n.Healthy() {
			return errors.New("it does not")
		}
		return nil
	})
}

// watch keeps the target's health as the target group says. It takes one liberty, so that no test waits for a boot longer
// than the boot takes: a new target is checked every second, and is healthy at its first pass.
func (t *target) watch(ctx context.Context, g *targetGroup) {
	every(ctx, time.Second, func() bool { return !t.check(ctx, g) })
	t.healthy.Store(true)
	contrary := 0
	every(ctx, time.Duration(g.HealthCheckIntervalSeconds)*time.Second, func() bool {
		passed, threshold := t.check(ctx, g), g.UnhealthyThresholdCount
		if passed {
			threshold = g.HealthyThresholdCount
		}
		if contrary++; passed == t.healthy.Load() || contrary == threshold {
			t.healthy.Store(passed)
			contrary = 0
		}
		return true
	})
}

// every calls do at each interval, until that returns false or the context ends.
func every(ctx context.Context, interval time.Duration, do func() bool) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if !do() {
				return
			}
		}
	}
}

func (t *target) check(ctx context.Context, g *targetGroup) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(g.HealthCheckTimeoutSeconds)*time.Second)
	defer cancel()
	url := strings.ToLower(g.HealthCheckProtocol) + "://" + t.address + g.HealthCheckPath
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	transport := http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return t.node.rig.network.dial(ctx, t.address)
		},
		// A load balancer does not check its targets' certificates.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}

// balance plays the API's network load balancer.
func (r *Rig) balance(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go r.forward(client)
	}
}

// chooseTarget returns a healthy target or, if none is, any; and nil if none is registered.
func (r *Rig) chooseTarget() *target {
	var all, healthy []*target
	for _, node := range r.Nodes("") {
		if t := node.target.Load(); t != nil {
			if all = append(all, t); t.healthy.Load() {
				healthy = append(healthy, t)
			}
		}
	}
	for _, targets := range [][]*target{healthy, all} {
		if len(targets) > 0 {
			return targets[rand.N(len(targets))]
		}
	}
	return nil
}

// forward tries one target. If that does not answer, the client's connection fails.
func (r *Rig) forward(client net.Conn) {
	defer client.Close()
	t := r.chooseTarget()
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	server, err := r.network.dial(ctx, t.address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	// A machine that is gone sends no reset of its own.
	stop := context.AfterFunc(t.node.power(), func() { server.Close() })
	defer stop()
	_, _ = io.Copy(client, server)
}
