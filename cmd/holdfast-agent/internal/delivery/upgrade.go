package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/upgrade"
)

const (
	// agentTrial is how long a new agent has to read its pointer. One that cannot could never be replaced.
	agentTrial = 2 * time.Minute
	// agentRetry gives an agent another chance, in case an outage or a reboot spoilt its trial.
	agentRetry = time.Hour
)

// errMakeWay ends the process, so that systemd starts another agent.
var errMakeWay = errors.New("making way for another agent")

// agentFailure says that the agent that the pointer names did not work.
type agentFailure struct{ at time.Time }

func (agentFailure) Error() string {
	return "the new agent does not start, so the earlier one runs; no new instance can boot until holdfast update --upgrade-agent deploys one that works"
}

func (a *Agent) endAgentTrial() error {
	switch {
	case !a.Programs.OnTrial():
	case a.pointer != nil:
		if err := a.Programs.Keep(); err != nil {
			a.Log.Warn("cannot make this agent the current one", "error", err)
		}
	case a.Clock.Now().Sub(a.started) > agentTrial:
		a.Log.Error("this agent has not read the pointer; going back to the earlier one")
		return errMakeWay
	}
	return nil
}

// targetAgent returns the agent that the pointer names, if it is not the one that runs.
func (a *Agent) targetAgent() string {
	if sum := a.pointer.Agent[a.Architecture]; sum != a.Programs.Running {
		return sum
	}
	return ""
}

func (a *Agent) upgrade(ctx context.Context) error {
	sum := a.targetAgent()
	if sum == "" {
		return nil
	}
	if at := a.Programs.FailedAt(sum); a.Clock.Now().Sub(at) < agentRetry {
		return agentFailure{at}
	}
	program, _, err := a.Cloud.Get(ctx, a.Prefix.Agent(sum), upgrade.MaxBytes)
	if err != nil {
		return err
	}
	switch ready, err := a.Programs.Offer(ctx, sum, program); {
	case err != nil:
		return err
	case !ready:
		return agentFailure{a.Programs.FailedAt(sum)}
	}
	a.Log.Info("making way for a new agent", "agent", sum)
	return errMakeWay
}
