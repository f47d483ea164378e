//go:build e2e

package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificates "k8s.io/api/certificates/v1"

	"github.com/holdfast-k8s/holdfast/test/e2e/rig"
)

// mix is a running cluster in one of the four mixes of TLS bootstrap and custom tokens.
type mix struct {
	*rig.Rig
	bootstrap bool
	// tokens are by user.
	tokens map[string]string
}

var groupsOf = map[string][]string{"alice": {"dev", "ops"}, "bob": nil, "carol": {"qa"}}

// newMix makes a project without custom tokens.
func newMix(t *testing.T, bootstrap bool, settings string) mix {
	t.Parallel()
	m := mix{rig.New(t), bootstrap, map[string]string{}}
	m.Init(fmt.Sprintf("tlsBootstrap: {enabled: %t}\n%s", bootstrap, settings))
	return m
}

// addCustomTokens takes a running cluster to the next mix. Only the controller boots again: the others' user data is the
// same in both.
func (m mix) addCustomTokens(t *testing.T) {
	t.Log("the first custom tokens replace the controller alone")
	m.addUser("alice")
	m.addUser("bob")
	require.Equal(t, []string{"controller"}, m.Update())
	m.check(t)
}

func (m mix) addUser(name string) {
	args := []string{"auth-token", "add", name}
	if groups := groupsOf[name]; groups != nil {
		args = append(args, "--groups", strings.Join(groups, ","))
	}
	m.tokens[name] = m.Holdfast(args...)
}

// check is what must hold in every mix.
func (m mix) check(t *testing.T) {
	t.Helper()
	worker, controller := m.Node(rig.Pool), m.Node("controller")
	m.WaitReady("node/" + worker.ID)
	m.WaitReady("node/" + controller.ID)
	assert.Equal(t, "aws:///"+rig.Zone+"/"+worker.ID, m.Kubectl("get", "node", worker.ID, "-o", "jsonpath={.spec.providerID}"))
	assert.Equal(t, "node/"+controller.ID, m.Kubectl("get", "nodes", "-l", "node-role.kubernetes.io/control-plane", "-o", "name"))
	m.Kubectl("get", "-n", "kube-system", "daemonset/kube-proxy", "deployment/coredns", "service/kube-dns")
	// Through the API server's own client certificate.
	assert.Equal(t, "ok", m.Kubectl("get", "--raw", "/api/v1/nodes/"+worker.ID+"/proxy/healthz"))

	m.checkCustomTokens(t)
	newClient(t, m.TokenConfig("not-a-token")).expect(t, http.StatusUnauthorized, http.MethodPost, selfReviews, "{}")
	hasTokenFile := m.bootstrap || len(m.tokens) > 0
	assert.Equal(t, hasTokenFile, strings.Contains(controller.Run("systemctl cat kube-apiserver"), "--token-auth-file"))

	kubelet := worker.Run("kubectl --kubeconfig /etc/kubernetes/kubelet.conf auth whoami -o jsonpath={.status.userInfo.username}")
	if m.bootstrap {
		assert.Equal(t, "system:node:"+worker.ID, kubelet)
		m.checkBootstrapToken(t)
	} else {
		assert.Equal(t, "holdfast:kubelet", kubelet)
	}
	for _, node := range m.Nodes("") {
		assert.Empty(t, node.Run("systemctl list-units --failed --plain --no-legend"), "failed units on %s", node)
		assert.Empty(t, node.Activity().Health)
	}
}

func (m mix) checkCustomTokens(t *testing.T) {
	t.Helper()
	for user, token := range m.tokens {
		newClient(t, m.TokenConfig(token)).assertUser(t, user, groupsOf[user]...)
	}
}

func (m mix) checkBootstrapToken(t *testing.T) {
	t.Helper()
	const requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	api := newClient(t, m.TokenConfig(m.Holdfast("credentials", "cat", "kubelet-tls-bootstrap-token")))
	api.assertUser(t, "kubelet-bootstrap", "system:kubelet-bootstrap")
	api.expect(t, http.StatusForbidden, http.MethodGet, "/api/v1/secrets", "")
	api.expect(t, http.StatusForbidden, http.MethodGet, "/api/v1/namespaces/kube-system/secrets/any", "")

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	subject := pkix.Name{CommonName: "system:node:probe", Organization: []string{"system:nodes"}}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	require.NoError(t, err)
	request := certificates.CertificateSigningRequest{Spec: certificates.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: certificates.KubeAPIServerClientKubeletSignerName,
		Usages:     []certificates.KeyUsage{certificates.UsageDigitalSignature, certificates.UsageClientAuth},
	}}
	request.Name = "probe-" + m.Node("controller").ID
	body, err := json.Marshal(request)
	require.NoError(t, err)
	api.expect(t, http.StatusCreated, http.MethodPost, requests, string(body))
	m.Eventually("the certificate", func() error {
		require.NoError(t, json.Unmarshal(api.expect(t, http.StatusOK, http.MethodGet, requests+"/"+request.Name, ""), &request))
		if len(request.Status.Certificate) == 0 {
			return fmt.Errorf("its conditions are %v", request.Status.Conditions)
		}
		return nil
	})
}

func checkJoining(t *testing.T, m mix) {
	t.Log("the pool's labels and taints are on its Node")
	assert.Equal(t, "web PreferNoSchedule", m.Kubectl("get", "nodes", "-l", "tier=web,example.com/empty=",
		"-o", `jsonpath={range .items[*].spec.taints[?(@.key=="dedicated")]}{.value} {.effect}{end}`))

	t.Log("a scale-up with no pod network registers, and its unawaited signal is no error")
	m.Scale(rig.Pool, 2)
	extra := m.Start(rig.Pool, rig.BootOptions{NoCNI: true, Unawaited: true}).Wait()
	assert.Contains(t, bootJournal(extra), "cannot be signaled")
	assert.Empty(t, extra.Activity().Health)
	assert.Equal(t, "False", m.Kubectl("get", "node", extra.ID, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`))

	t.Log("a kubelet renews its certificate with the one that it has")
	m.Eventually("a renewal", func() error {
		renewed := fmt.Sprintf(`jsonpath={.items[?(@.spec.username=="system:node:%s")].status.certificate}`, extra.ID)
		if m.Kubectl("get", "csr", "-o", renewed) == "" {
			return errors.New("none has been issued")
		}
		return nil
	})
	extra.Kill()
	m.Kubectl("delete", "node", extra.ID)
}

// TestWithoutBootstrap takes a cluster through the two mixes in which kubelets share a certificate.
func TestWithoutBootstrap(t *testing.T) {
	m := newMix(t, false, "")
	m.Up()
	m.check(t)
	m.addCustomTokens(t)

	t.Log("every node comes back from a reboot while S3 and KMS are down")
	m.Kubectl("create", "secret", "generic", "kept", "--from-literal=key=value")
	m.SetOutage("s3", "kms", "ec2", "cloudformation", "autoscaling")
	calls := map[*rig.Node]rig.Activity{}
	for _, node := range m.Nodes("") {
		calls[node] = node.Activity()
		node.Reboot()
	}
	// Only a controller, a scheduler and a kubelet that all work again can run a new pod.
	m.RunPod("after-reboot", "")
	assert.Equal(t, "dmFsdWU=", m.Kubectl("get", "secret", "kept", "-o", "jsonpath={.data.key}"))
	m.checkCustomTokens(t)
	for node, before := range calls {
		assert.Equal(t, before, node.Activity(), "%s called AWS", node)
		assert.Empty(t, node.Run("systemctl list-units --failed --plain --no-legend"), "failed units on %s", node)
	}
}
