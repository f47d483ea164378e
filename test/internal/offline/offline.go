// Package offline keeps a package's tests, and every process that they start, on this machine.
//
// AWS_ENDPOINT_URL is not enough for that: Debian's aws ignores it, and the Go SDK sends a profile's AssumeRole to the
// real STS. So there are two guards. The tests run in a network namespace that has only loopback, which stops any
// program. And their commands get a proxy that forwards nothing and fails the run, which shows who tried. Where the
// system grants no namespace, as on macOS or in a default Docker container, the proxy is the only guard.
package offline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

// stageVariable tells a test binary why it has been started again.
const (
	stageVariable = "HOLDFAST_TEST_STAGE"
	stageProbe    = "probe"
	stageTests    = "tests"
)

var proxyURL string

// Main runs the tests and exits. It first calls prepare, which may still download things.
func Main(m *testing.M, prepare func() error) {
	if stage := os.Getenv(stageVariable); stage != "" {
		check(enableLoopback())
		if stage == stageProbe {
			os.Exit(0)
		}
		os.Exit(runBehindProxy(m))
	}
	check(prepare())
	status, err := runInNamespace()
	if err != nil {
		fmt.Fprintln(os.Stderr, "only a proxy keeps these tests offline, since they got no network namespace:", err)
		status = runBehindProxy(m)
	}
	os.Exit(status)
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Environ returns the variables that send a program to the proxy for everything but loopback.
func Environ() []string {
	if proxyURL == "" {
		panic("this package's TestMain must call harness.Main or rig.Main, which keep its tests offline")
	}
	var env []string
	for name, value := range map[string]string{
		"http_proxy": proxyURL, "https_proxy": proxyURL, "no_proxy": "127.0.0.1,::1,localhost",
	} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	return env
}

func runBehindProxy(m *testing.M) (status int) {
	var guard proxy
	server := httptest.NewServer(&guard)
	proxyURL = server.URL
	status = m.Run()
	server.Close()
	for _, request := range guard.refused {
		fmt.Fprintln(os.Stderr, "FAIL: a test's command tried to leave this machine:", request)
		status = 1
	}
	return status
}

// proxy refuses every request, and notes it.
type proxy struct {
	mu      sync.Mutex
	refused []string
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	http.Error(w, "tests stay on this machine", http.StatusBadGateway)
	// No name under .invalid can exist, so that is how a test asks for a server that cannot be reached.
	if strings.HasSuffix(r.URL.Hostname(), ".invalid") {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if request := r.Method + " " + r.Host; !slices.Contains(p.refused, request) {
		p.refused = append(p.refused, request)
	}
}
