// Package fakekms is an in-process server with enough of KMS's wire protocol for the real SDK.
package fakekms

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// Call is one request that the server received.
type Call struct {
	Action  string
	KeyID   string
	Region  string
	Context map[string]string
	// AccessKey is the ID of the AWS credentials that signed it.
	AccessKey string
}

// Server answers Encrypt and Decrypt for any key ARN, and GetPublicKey and Sign for those of AddSigningKey.
type Server struct {
	*httptest.Server

	mu      sync.Mutex
	calls   []Call
	blobs   map[string]blob
	aliases map[string]string
	faults  map[string]string
	signers map[string]crypto.Signer
	hook    func()
}

type blob struct {
	key       string
	context   map[string]string
	plaintext []byte
}

type message struct {
	KeyID                                   string            `json:"KeyId,omitempty"`
	Plaintext                               []byte            `json:",omitempty"`
	CiphertextBlob                          []byte            `json:",omitempty"`
	EncryptionContext                       map[string]string `json:",omitempty"`
	Message, Signature, PublicKey           []byte            `json:",omitempty"`
	MessageType, SigningAlgorithm, KeyUsage string            `json:",omitempty"`
	Error                                   string            `json:"__type,omitempty"`
}

// Start starts a server on loopback. The caller closes it.
func Start() *Server {
	s := &Server{blobs: map[string]blob{}, aliases: map[string]string{}, faults: map[string]string{}, signers: map[string]crypto.Signer{}}
	s.Server = httptest.NewServer(http.HandlerFunc(s.serve))
	return s
}

// Alias points an alias ARN at a key ARN.
func (s *Server) Alias(alias, key string) { s.locked(func() { s.aliases[alias] = key }) }

// Fail makes every use of a key answer with an error code, until the code is set to "". A key with an action and a space
// before it fails for that action alone.
func (s *Server) Fail(key, code string) { s.locked(func() { s.faults[key] = code }) }

// OnCall runs hook in each request before it is answered.
func (s *Server) OnCall(hook func()) { s.locked(func() { s.hook = hook }) }

// TakeCalls returns the calls since it was last called.
func (s *Server) TakeCalls() (calls []Call) {
	s.locked(func() { calls, s.calls = s.calls, nil })
	return calls
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	var in, out message
	// Credential=<access key>/<date>/<region>/kms/aws4_request
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	scope := strings.Split(credential, "/")
	if json.NewDecoder(r.Body).Decode(&in) != nil || len(scope) < 3 {
		http.Error(w, "not a signed KMS request", http.StatusBadRequest)
		return
	}
	call := Call{strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "TrentService."), in.KeyID, scope[2], in.EncryptionContext, scope[0]}
	var hook func()
	s.locked(func() {
		s.calls = append(s.calls, call)
		out, hook = s.answer(call, in), s.hook
	})
	if hook != nil {
		hook()
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	if out.Error != "" {
		w.WriteHeader(http.StatusBadRequest)
	}
	_ = json.NewEncoder(w).Encode(out) // the client may have been killed
}

func (s *Server) answer(call Call, in message) message {
	const maxPlaintext = 4096
	key := in.KeyID
	if strings.Contains(key, ":alias/") {
		key = s.aliases[key]
	}
	stored, known := s.blobs[string(in.CiphertextBlob)]
	if in.KeyID == "" && call.Action == "Decrypt" {
		// A symmetric ciphertext names its own key.
		if key = stored.key; !known {
			return message{Error: "InvalidCiphertextException"}
		}
	}
	switch {
	case !strings.Contains(key, ":kms:"+call.Region+":"):
		return message{Error: "NotFoundException"}
	case s.faults[key] != "":
		return message{Error: s.faults[key]}
	case s.faults[call.Action+" "+key] != "":
		return message{Error: s.faults[call.Action+" "+key]}
	case call.Action == "GetPublicKey" || call.Action == "Sign":
		return answerForSigning(call.Action, s.signers[key], in)
	case call.Action == "Encrypt" && len(in.Plaintext) > 0 && len(in.Plaintext) <= maxPlaintext:
		handle := rand.Text()
		s.blobs[handle] = blob{key, in.EncryptionContext, bytes.Clone(in.Plaintext)}
		return message{KeyID: key, CiphertextBlob: []byte(handle)}
	case call.Action != "Decrypt":
		return message{Error: "ValidationException"}
	case !known || !maps.Equal(stored.context, in.EncryptionContext):
		return message{Error: "InvalidCiphertextException"}
	case stored.key != key:
		return message{Error: "IncorrectKeyException"}
	}
	return message{KeyID: key, Plaintext: stored.plaintext}
}
