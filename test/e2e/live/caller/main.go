//go:build e2e

// Command caller runs in a pod, and calls the API through the kubernetes Service as an ordinary workload does: with the
// ca.crt that it read at its start, and a token that it reads again once a minute. It never retries.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func read(name string) []byte {
	content, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/" + name)
	if err != nil {
		log.Fatal(err)
	}
	return content
}

func call(client *http.Client, token []byte) error {
	request, err := http.NewRequest(http.MethodGet, "https://"+os.Getenv("KUBERNETES_SERVICE_HOST")+"/api", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read("ca.crt"))
	client := &http.Client{
		Timeout:   30 * time.Second,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	}
	for {
		token := read("token")
		for since := time.Now(); time.Since(since) < time.Minute; time.Sleep(250 * time.Millisecond) {
			if err := call(client, token); err != nil {
				fmt.Println(time.Now().Format(time.TimeOnly), err)
			} else {
				fmt.Println("ok")
			}
		}
	}
}
