package fingerprint_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// The expected values come from openssl dgst -sha256 -hmac and sha256sum.
func Example() {
	payload := fingerprint.Payload([]byte("cluster key"), "app-key", []byte("secret\n"))
	fmt.Printf("%s", payload)
	fmt.Println(fingerprint.Of(payload))
	fmt.Println(fingerprint.OfSecret([]byte("cluster key"), "app-key", []byte("secret\n")))
	// Output:
	// fd5964105c4bf936fdc3479d18d4268829d503c7aab0456c3c12c7111712eca7
	// secret
	// ce31cefb88e4c9c942fdbc6094ffcbbd1fdb156f28c9d7ad308c8ae6f8854efe
	// ce31cefb88e4c9c942fdbc6094ffcbbd1fdb156f28c9d7ad308c8ae6f8854efe
}

func TestPlaintextChecksThePayload(t *testing.T) {
	payload := fingerprint.Payload([]byte("key"), "name", []byte("two\nlines"))
	plaintext, err := fingerprint.Of(payload).Plaintext(payload)
	require.NoError(t, err)
	require.Equal(t, "two\nlines", string(plaintext))

	_, err = fingerprint.Of(payload).Plaintext(append(payload, '!'))
	require.ErrorIs(t, err, fingerprint.ErrMismatch)
	_, err = fingerprint.Of([]byte("no salt")).Plaintext([]byte("no salt"))
	require.ErrorIs(t, err, fingerprint.ErrMismatch)
}

func TestParseTakesOneSpelling(t *testing.T) {
	sum := fingerprint.Of(nil)
	parsed, err := fingerprint.Parse(sum.String())
	require.NoError(t, err)
	require.Equal(t, sum, parsed)
	for _, text := range []string{"", sum.Short(), strings.ToUpper(sum.String()), sum.String() + "00"} {
		_, err := fingerprint.Parse(text)
		require.Error(t, err, text)
	}
}
