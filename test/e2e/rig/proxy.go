//go:build e2e

package rig

import (
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
)

// Proxy is an HTTP proxy in front of the mirror and AWS. It refuses every other host, the cluster's own included.
type Proxy struct {
	URL string

	rig *Rig
	// tunnels are the connections that CONNECT has opened. They keep the node's address, by which AWS knows it.
	tunnels chan net.Conn
	closed  chan struct{}

	mu              sync.Mutex
	served, refused map[string]bool
}

// StartProxy starts a proxy. From then on, nodes reach the mirror and AWS through it alone.
func (r *Rig) StartProxy() *Proxy {
	r.t.Helper()
	const address = servicesAddress + ":3128"
	listener, err := r.network.listen(address)
	require.NoError(r.t, err)
	p := &Proxy{
		URL: "http://" + address, rig: r, tunnels: make(chan net.Conn), closed: make(chan struct{}),
		served: map[string]bool{}, refused: map[string]bool{},
	}
	server := &http.Server{Handler: p, ErrorLog: log.New(io.Discard, "", 0)}
	r.t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
	go func() { _ = server.Serve(tls.NewListener(tunnels{listener, p}, r.tlsConfig)) }()
	r.proxyOnly.Store(true)
	return p
}

// Hosts returns the hosts that the proxy has served, and those that it has refused.
func (p *Proxy) Hosts() (served, refused []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.served)), slices.Sorted(maps.Keys(p.refused))
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.TLS != nil {
		p.rig.serve(w, request)
		return
	}
	host := request.URL.Hostname()
	outside := host == mirrorHost || strings.HasSuffix(host, ".amazonaws.com") || request.URL.Host == servicesAddress+":4566"
	p.mu.Lock()
	map[bool]map[string]bool{true: p.served, false: p.refused}[outside][host] = true
	p.mu.Unlock()
	switch {
	case !outside:
		http.Error(w, "the proxy does not serve "+host, http.StatusForbidden)
	case request.Method != http.MethodConnect:
		p.rig.serve(w, request)
	default:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n") // the handshake notices a node that is gone
			select {
			case p.tunnels <- conn:
			case <-p.closed:
				conn.Close()
			}
		}
	}
}

// serveDirect answers what does not come through the proxy.
func (r *Rig) serveDirect(w http.ResponseWriter, request *http.Request) {
	if r.proxyOnly.Load() && !strings.HasPrefix(request.RemoteAddr, servicesAddress+":") {
		http.Error(w, "nodes must use the proxy", http.StatusForbidden)
		return
	}
	r.serve(w, request)
}

type tunnels struct {
	net.Listener
	proxy *Proxy
}

func (t tunnels) Accept() (net.Conn, error) {
	select {
	case conn := <-t.proxy.tunnels:
		return conn, nil
	case <-t.proxy.closed:
		return nil, net.ErrClosed
	}
}

func (t tunnels) Close() error {
	close(t.proxy.closed)
	return nil
}
