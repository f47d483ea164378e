//go:build e2e

package rig

import (
	"context"
	"fmt"
	"net"
)

// Dialer connects to one port of the node, whatever address it is given.
func (n *Node) Dialer(port int) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return n.rig.network.dial(ctx, fmt.Sprint(n.Address, ":", port))
	}
}
