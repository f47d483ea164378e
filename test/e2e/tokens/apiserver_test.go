//go:build e2e

package tokens

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/holdfast-k8s/holdfast/credentials/pki"
)

const adminToken = "token-of-the-test-administrator"

// apiServer is a real kube-apiserver and its etcd, with no controllers.
type apiServer struct {
	dir, url, etcdURL string
	ca                []byte
	// admin is the path of a kubeconfig that may do anything.
	admin   string
	process *process
}

func startAPIServer(t *testing.T, flags ...string) *apiServer {
	s := &apiServer{dir: t.TempDir(), url: "https://" + freeAddress(t), etcdURL: "http://" + freeAddress(t)}
	var servingKey []byte
	var err error
	s.ca, servingKey, err = cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(t, err)
	write(t, s.dir, "serving.crt", string(s.ca))
	write(t, s.dir, "serving.key", string(servingKey))
	write(t, s.dir, "sa.key", string(signingKey))
	write(t, s.dir, "tokens.csv", adminToken+",admin,1,system:masters\n")
	s.admin = write(t, s.dir, "admin", kubeconfigFor(t, s.url, s.ca, adminToken))

	start(t, command(t, "etcd", "--listen-client-urls", s.etcdURL, "--advertise-client-urls", s.etcdURL,
		"--listen-peer-urls", "http://"+freeAddress(t)))
	s.restart(t, flags...)
	return s
}

func (s *apiServer) restart(t *testing.T, flags ...string) {
	if s.process != nil {
		s.process.kill()
	}
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--service-account-issuer=") }) {
		flags = append(flags, "--service-account-issuer=https://issuer.invalid", "--service-account-key-file=sa.key",
			"--service-account-signing-key-file=sa.key")
	}
	cmd := command(t, "kube-apiserver", slices.Concat([]string{
		"--bind-address=127.0.0.1", "--secure-port=" + s.url[strings.LastIndex(s.url, ":")+1:],
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--etcd-servers=" + s.etcdURL, "--tls-cert-file=serving.crt", "--tls-private-key-file=serving.key",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--enable-bootstrap-token-auth",
	}, flags)...)
	cmd.Dir = s.dir
	s.process = start(t, cmd)
	eventually(t, "the API server is ready", func() bool {
		status, _ := request(t, s.config(adminToken), "/readyz")
		return status == http.StatusOK
	})
}

func (s *apiServer) config(token string) *rest.Config {
	return &rest.Config{Host: s.url, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: s.ca}}
}

func (s *apiServer) kubectlCommand(t *testing.T, args ...string) *exec.Cmd {
	cache := filepath.Join(s.dir, "cache")
	return command(t, "kubectl", append([]string{"--kubeconfig", s.admin, "--cache-dir", cache}, args...)...)
}

func (s *apiServer) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return must(t, s.kubectlCommand(t, args...))
}

func (s *apiServer) create(t *testing.T, manifests string, flags ...string) {
	t.Helper()
	cmd := s.kubectlCommand(t, append([]string{"create", "--filename", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(manifests)
	must(t, cmd)
}

// kubeconfigOf returns the path of a service account's kubeconfig.
func (s *apiServer) kubeconfigOf(t *testing.T, namespace, name string) string {
	token := s.kubectl(t, "create", "token", "--namespace", namespace, name)
	return write(t, t.TempDir(), "kubeconfig", kubeconfigFor(t, s.url, s.ca, token))
}

func kubeconfigFor(t *testing.T, server string, ca []byte, token string) string {
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})
	require.NoError(t, err)
	return string(content)
}

func request(t *testing.T, config *rest.Config, path string) (status int, err error) {
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	response, err := client.Get(config.Host + path)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// accepted reports whether the server takes a credential. Anything but 200 or 401 fails the test.
func accepted(t *testing.T, config *rest.Config) bool {
	t.Helper()
	status, err := request(t, config, "/api")
	require.NoError(t, err)
	require.Contains(t, []int{http.StatusOK, http.StatusUnauthorized}, status)
	return status == http.StatusOK
}

// relay stands between a client and the API server, to count calls and to stage outages.
type relay struct {
	// kubeconfig is the path of the client's kubeconfig.
	kubeconfig string

	mu    sync.Mutex
	down  bool
	calls map[string]int
}

func (s *apiServer) relay(t *testing.T, namespace, serviceAccount string) *relay {
	target, err := url.Parse(s.url)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(s.config(""))
	require.NoError(t, err)

	r := &relay{calls: map[string]int{}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		resource, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(request.URL.Path, "/api/v1/"),
			"namespaces/kube-system/"), "/")
		r.mu.Lock()
		r.calls[fmt.Sprint(request.Method, " ", resource)]++
		down := r.down
		r.mu.Unlock()
		if down {
			http.Error(w, "the test has taken the API down", http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	token := s.kubectl(t, "create", "token", "--namespace", namespace, serviceAccount)
	r.kubeconfig = write(t, t.TempDir(), "kubeconfig",
		kubeconfigFor(t, server.URL, pki.EncodeCertificates(server.Certificate()), token))
	return r
}

func (r *relay) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// takeCalls counts the calls since it was last called, by method and resource.
func (r *relay) takeCalls() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := r.calls
	r.calls = map[string]int{}
	return calls
}
