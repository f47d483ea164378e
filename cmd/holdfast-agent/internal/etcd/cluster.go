// Package etcd asks the members how they are, and runs etcd's own programs. It links neither etcd's client nor gRPC.
package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

const (
	pki = "/etc/kubernetes/pki/etcd/"
	// requestTimeout outlasts an election.
	requestTimeout = 4 * time.Second
	// A member that is out of space still reads, and the cure for it is a roll with a larger quota.
	healthPath = "/health?exclude=NOSPACE"
)

// Cluster is etcd as one member sees it.
type Cluster struct {
	// Hosts has each member's host name, and Self is the index of this one.
	Hosts []string
	Self  int
}

// Name returns the name that etcd knows a member by, which is also that of its group.
func Name(member int) string { return fmt.Sprint("etcd-", member) }

// Health says of each member whether it answers a read that takes a quorum.
func (c Cluster) Health(ctx context.Context) []bool {
	healthy := make([]bool, len(c.Hosts))
	var asked sync.WaitGroup
	for i, host := range c.Hosts {
		asked.Go(func() {
			_, err := get(ctx, net.JoinHostPort(host, "2379")+healthPath, "healthcheck-client")
			healthy[i] = err == nil
		})
	}
	asked.Wait()
	return healthy
}

// Serves returns an error unless this member answers from its own data, with or without a quorum.
func (c Cluster) Serves(ctx context.Context) error {
	_, err := get(ctx, "127.0.0.1:2379"+healthPath+"&serializable=true", "healthcheck-client")
	return err
}

// ClusterID returns the ID of the cluster that a member belongs to. It asks the peers' port, which answers even while
// the member has never found a leader.
func (c Cluster) ClusterID(ctx context.Context, member int) (string, error) {
	header, err := get(ctx, net.JoinHostPort(c.Hosts[member], "2380")+"/members", "peer")
	id := header.Get("X-Etcd-Cluster-ID")
	if err == nil && id == "" {
		err = fmt.Errorf("%s names no cluster", Name(member))
	}
	return id, err
}

func get(ctx context.Context, address, as string) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := send(ctx, http.MethodGet, address, as, nil)
	if err != nil {
		return nil, err
	}
	return response.Header, response.Body.Close()
}

// send reads the certificates anew each time, since a delivery may have changed them.
func send(ctx context.Context, method, address, as string, body io.Reader) (*http.Response, error) {
	authority, authorityErr := os.ReadFile(pki + "ca.crt")
	pair, pairErr := tls.LoadX509KeyPair(pki+as+".crt", pki+as+".key")
	request, requestErr := http.NewRequestWithContext(ctx, method, "https://"+address, body)
	if err := errors.Join(authorityErr, pairErr, requestErr); err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	config.RootCAs.AppendCertsFromPEM(authority)
	transport := &http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true, TLSHandshakeTimeout: requestTimeout, ResponseHeaderTimeout: requestTimeout,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("%s answers %s", request.URL, response.Status)
	}
	return response, nil
}
