package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/holdfast-k8s/holdfast/render/internal/cfn"
	"github.com/holdfast-k8s/holdfast/render/live"
)

// ErrNoSnapshots means that the deployed members take none.
var ErrNoSnapshots = errors.New("the deployed stack has no etcd.snapshots")

// Etcd is a cluster's etcd, as far as the stack and the bucket reach it.
type Etcd struct {
	stack  *Stack
	bucket string
	prefix live.Prefix
	now    func() time.Time
	random io.Reader
}

// Etcd makes no call. The stack need not exist for the snapshots to be read.
func (s *Stack) Etcd(bucket, keyPrefix string, now func() time.Time, random io.Reader) *Etcd {
	return &Etcd{s, bucket, live.Prefix(keyPrefix), now, random}
}

// orderParameters carry an operator's orders to the members.
var orderParameters = []string{live.SnapshotParameter, live.RestoreParameter}

func (st *state) hasParameter(key string) bool {
	return st != nil && slices.ContainsFunc(st.Parameters, func(p types.Parameter) bool { return aws.ToString(p.ParameterKey) == key })
}

func (st *state) takesOrders() bool { return st.hasParameter(live.RestoreParameter) }

// orderable returns the stack, provided that it can be given an order now.
func (e *Etcd) orderable(ctx context.Context) (*state, error) {
	current, err := e.stack.existing(ctx)
	if err != nil {
		return nil, err
	}
	if !current.takesOrders() {
		return nil, fmt.Errorf("%w; set that in cluster.yaml, and run `holdfast render credentials` and `holdfast update`", ErrNoSnapshots)
	}
	return current, current.checkUsable()
}

// order updates the stack with one parameter changed, and all else as it is deployed. No checkout takes part, so an
// order can neither carry a pending change along nor be held up by one.
func (e *Etcd) order(ctx context.Context, current *state, key, value string) error {
	var nonce [12]byte
	if _, err := io.ReadFull(e.random, nonce[:]); err != nil {
		return err
	}
	name := fmt.Sprintf("%s%x", changeSetPrefix, nonce)
	input := &cloudformation.CreateChangeSetInput{
		StackName: &e.stack.name, ChangeSetName: &name, ClientToken: &name, ChangeSetType: types.ChangeSetTypeUpdate,
		UsePreviousTemplate: new(true), RoleARN: current.RoleARN,
		Capabilities: []types.Capability{types.CapabilityCapabilityIam, types.CapabilityCapabilityNamedIam},
		Parameters:   []types.Parameter{{ParameterKey: &key, ParameterValue: &value}},
	}
	for _, parameter := range current.Parameters {
		if aws.ToString(parameter.ParameterKey) != key {
			input.Parameters = append(input.Parameters, types.Parameter{ParameterKey: parameter.ParameterKey, UsePreviousValue: new(true)})
		}
	}
	created, err := e.stack.cloudFormation.CreateChangeSet(ctx, input)
	if err == nil && created.Id == nil {
		err = errEmptyReply
	}
	if err != nil {
		return fmt.Errorf("creating a change set for %s: %w", e.stack.name, err)
	}
	operation, err := e.execute(ctx, current, created.Id, name)
	if err != nil {
		e.stack.discard(ctx, created.Id)
		return err
	}
	return operation.expect(ctx, types.StackStatusUpdateComplete)
}

func (e *Etcd) execute(ctx context.Context, current *state, id *string, name string) (*operation, error) {
	changes, err := e.stack.awaitChangeSet(ctx, id)
	if err != nil {
		return nil, err
	}
	for resource, change := range changes {
		if aws.ToString(change.ResourceType) != "AWS::SSM::Parameter" {
			return nil, fmt.Errorf("stopped with the stack unchanged: CloudFormation would change %s along with the members' pointers; "+
				"run `holdfast update` first", resource)
		}
	}
	if err := e.stack.checkUnchanged(ctx, current); err != nil {
		return nil, err
	}
	operation, err := e.stack.begin(ctx, aws.ToString(current.StackId), current)
	if err != nil {
		return nil, err
	}
	_, err = e.stack.cloudFormation.ExecuteChangeSet(ctx, &cloudformation.ExecuteChangeSetInput{
		ChangeSetName: id, ClientRequestToken: &name, DisableRollback: new(false),
	})
	if err != nil {
		return nil, fmt.Errorf("executing the change set %s: %w; `holdfast status` shows whether it started", name, err)
	}
	return operation, nil
}

// keptOrders lets the last orders stand through an update, which would otherwise reset them to none.
func (u *Update) keptOrders() []types.Parameter {
	var parameters []types.Parameter
	for _, key := range orderParameters {
		if u.current.hasParameter(key) && cfn.At(u.after.Sections, "Parameters", key) != nil {
			parameters = append(parameters, types.Parameter{ParameterKey: &key, UsePreviousValue: new(true)})
		}
	}
	return parameters
}

// poll calls look every second or two until it is done. It returns false if the deadline passes first.
func (e *Etcd) poll(ctx context.Context, deadline time.Time, look func() (done bool, err error)) (bool, error) {
	for polls := 0; ; polls++ {
		if done, err := look(); done || err != nil || e.now().After(deadline) {
			return done, err
		}
		if err := pause(ctx, min(polls, 3)); err != nil {
			return false, err
		}
	}
}
