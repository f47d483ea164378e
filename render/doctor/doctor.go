// Package doctor asks AWS about what a cluster's settings name, to find in seconds what would fail a deploy after many
// minutes. It only reads.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/holdfast-k8s/holdfast/render"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
)

// patience bounds the calls that are made side by side.
const patience = time.Minute

// State is the outcome of a check.
type State string

// The states.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
	// NotChecked means that AWS did not answer the question, as when IAM denies it.
	NotChecked State = "not checked"
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Report has the checks in a fixed order.
type Report struct {
	Checks []Check `json:"checks"`
}

// Count returns how many checks ended in a state.
func (r Report) Count(state State) int {
	return len(slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.State != state }))
}

func ok(format string, args ...any) Check {
	return Check{State: OK, Detail: fmt.Sprintf(format, args...)}
}

func failed(remedy, format string, args ...any) Check {
	return Check{State: Failed, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

func warning(remedy, format string, args ...any) Check {
	return Check{State: Warning, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

// unanswered is the outcome of a call that says nothing about its subject.
func unanswered(action string, err error) Check {
	if slices.Contains([]string{"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "Forbidden"}, codeOf(err)) {
		return Check{State: NotChecked, Detail: action + " is denied", Remedy: "allow " + action + " to have this checked"}
	}
	return Check{State: NotChecked, Detail: fmt.Sprintf("%s: %v", action, err), Remedy: "try again"}
}

func codeOf(err error) string {
	if refusal, isRefusal := errors.AsType[smithy.APIError](err); isRefusal {
		return refusal.ErrorCode()
	}
	return ""
}

type question struct {
	name string
	ask  func(context.Context) Check
}

type examination struct {
	aws     aws.Config
	cluster *config.Cluster
	groups  []*render.Group
}

// Examine runs every check. configure returns the AWS configuration for a region, and agent says where the agent is looked for.
func Examine(ctx context.Context, cluster *config.Cluster, configure func(context.Context, string) (aws.Config, error), agent deploy.Options) Report {
	e := examination{cluster: cluster, groups: render.Groups(cluster)}
	var account Check
	var err error
	if e.aws, err = configure(ctx, cluster.Region); err == nil {
		account, err = e.account(ctx)
	}
	if err != nil {
		account = failed("sign in, or check --profile", "%v", err)
	}
	account.Name = "account"

	questions := slices.Concat(e.keys(), e.bucket(), e.images(), e.network())
	answers := make([]Check, len(questions))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var asking sync.WaitGroup
	for i, q := range questions {
		asking.Go(func() {
			if answers[i] = (Check{State: NotChecked, Detail: "there are no working credentials"}); err == nil {
				answers[i] = q.ask(ctx)
			}
			answers[i].Name = q.name
		})
	}
	asking.Wait()
	return Report{slices.Concat([]Check{account}, e.settings(), answers, e.agent(agent))}
}

// account needs no permission, so its error means that the credentials do not work.
func (e examination) account(ctx context.Context) (Check, error) {
	caller, err := sts.NewFromConfig(e.aws).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return Check{}, err
	}
	account := aws.ToString(caller.Account)
	elsewhere := func(arn string) bool { return arn != "" && strings.Split(arn, ":")[4] != account }
	switch {
	case elsewhere(e.cluster.CloudFormation.RoleARN):
		return failed("check --profile, or correct the role", "these credentials are for %s, and cloudformation.roleARN is in another account", account), nil
	case elsewhere(e.cluster.KMSKeyARN):
		return warning("check --profile; if it is right, the key's policy must let this account use it",
			"these credentials are for %s, and kmsKeyArn is in another account", account), nil
	}
	return ok("%s", aws.ToString(caller.Arn)), nil
}

func (e examination) settings() (checks []Check) {
	lacks := func(missing bool, setting, remedy string) {
		if missing {
			checks = append(checks, Check{setting, Failed, config.FileName + " does not set it", remedy})
		}
	}
	lacks(e.cluster.KMSKeyARN == "", "kmsKeyArn", "set it to a symmetric KMS key, and run `holdfast rekey` if the project has credentials")
	lacks(e.cluster.S3URI == "", "s3URI", "set it to s3://bucket/prefix, with a bucket in "+e.cluster.Region)
	lacks(slices.ContainsFunc(e.groups, func(g *render.Group) bool { return g.AMIID == "" }), "amiId", deploy.ImageHint(e.cluster.Region))
	return checks
}

func (e examination) agent(options deploy.Options) (checks []Check) {
	var needed []string
	for _, g := range e.groups {
		if g.Agent && !slices.Contains(needed, g.AgentArchitecture()) {
			needed = append(needed, g.AgentArchitecture())
		}
	}
	for _, architecture := range needed {
		check := ok("found for linux/%s", architecture)
		if err := options.CheckAgent(architecture, needed); err != nil {
			cause, remedy, _ := strings.Cut(err.Error(), "; ")
			check = failed(remedy, "%s", cause)
		}
		check.Name = "agent"
		checks = append(checks, check)
	}
	return checks
}
