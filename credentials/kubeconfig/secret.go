package kubeconfig

import (
	"bytes"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/holdfast-k8s/holdfast/credentials/internal/kube"
)

// NotOwnedError means that a Secret exists and is not holdfast's to write.
type NotOwnedError struct {
	Namespace, Name string
	// Owner is the best that the Secret's metadata says of who looks after it.
	Owner string
}

func (e *NotOwnedError) Error() string {
	return fmt.Sprintf("Secret %s/%s belongs to %s", e.Namespace, e.Name, e.Owner)
}

type secretDestination struct {
	client          *kube.Client
	namespace, name string
	adopt           bool
}

// ToSecret returns a Destination that is a Secret, which is made if it is missing. Write fails with a NotOwnedError
// for one that lacks the label app.kubernetes.io/managed-by=holdfast, unless adopt is set. Only the first
// successful Write adopts, so if the old owner takes the Secret back, later ones fail.
func ToSecret(config *rest.Config, namespace, name string, adopt bool) (Destination, error) {
	client, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	return &secretDestination{client: client, namespace: namespace, name: name, adopt: adopt}, nil
}

func (*secretDestination) Lag() time.Duration { return kubeletLag }

func (d *secretDestination) Write(ctx context.Context, files Files) (changed bool, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() (err error) {
		changed, err = d.write(ctx, files)
		return err
	})
	if err != nil {
		return false, err
	}
	d.adopt = false
	return changed, nil
}

func (d *secretDestination) write(ctx context.Context, files Files) (bool, error) {
	secret, store := &corev1.Secret{}, d.client.Update
	err := d.client.Get(ctx, kube.Secrets, d.namespace, d.name, secret)
	owned := secret.Labels[kube.ManagedByLabel] == kube.Manager
	switch {
	case apierrors.IsNotFound(err):
		secret.Namespace, secret.Name, store = d.namespace, d.name, d.client.Create
	case err != nil:
		return false, fmt.Errorf("reading Secret %s/%s: %w", d.namespace, d.name, err)
	case !owned && !d.adopt:
		return false, &NotOwnedError{Namespace: d.namespace, Name: d.name, Owner: ownerOf(secret)}
	}

	metav1.SetMetaDataLabel(&secret.ObjectMeta, kube.ManagedByLabel, kube.Manager)
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	changed := !owned
	for _, file := range files.inOrder() {
		changed = changed || !bytes.Equal(secret.Data[file.name], file.content)
		secret.Data[file.name] = file.content
	}
	if !changed {
		return false, nil
	}
	if err := store(ctx, kube.Secrets, secret); err != nil {
		return false, fmt.Errorf("writing Secret %s/%s: %w", d.namespace, d.name, err)
	}
	return true, nil
}

func ownerOf(secret *corev1.Secret) string {
	owner := metav1.GetControllerOf(secret)
	if owner == nil && len(secret.OwnerReferences) > 0 {
		owner = &secret.OwnerReferences[0]
	}
	switch {
	case owner != nil:
		return owner.Kind + "/" + owner.Name
	case secret.Labels[kube.ManagedByLabel] != "":
		return secret.Labels[kube.ManagedByLabel]
	case len(secret.ManagedFields) > 0:
		return "whoever wrote it with " + secret.ManagedFields[0].Manager
	default:
		return "someone else, whom it does not name"
	}
}
