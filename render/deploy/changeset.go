package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/holdfast-k8s/holdfast/render/internal/cfn"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// checkChangeSet fails if CloudFormation would do more harm than the plan that was agreed to.
func (u *Update) checkChangeSet(changes changeSet) error {
	ids, err := u.before.Groups()
	if err != nil {
		return fmt.Errorf("the deployed template: %w", err)
	}
	var surprises []string
	for _, group := range u.Plan.Groups {
		id := ids[group.Name]
		if group.Action != plan.None && group.Action != plan.Update {
			continue
		}
		rolls := u.before.Resources[id].ReplacesInstances() || u.after.Resources[id].ReplacesInstances()
		if why := changes.whyNodesGo(id, rolls); why != "" {
			surprises = append(surprises,
				fmt.Sprintf("replace the nodes of %s (%s), which the plan did not predict", group.Name, why))
		}
	}
	for _, id := range cfn.Keys(u.before.Resources, nil) {
		if resource := u.before.Resources[id]; isEtcdIdentity(resource) && changes.replaces(id) {
			surprises = append(surprises,
				fmt.Sprintf("replace %s, and with it the %s of %s", id, etcdIdentity[resource.Type], resource.Group))
		}
	}
	if surprises == nil {
		return nil
	}
	return fmt.Errorf("stopped with the stack unchanged: CloudFormation's change set would %s; "+
		"look for a change to the stack that was made without holdfast", strings.Join(surprises, " and "))
}

// changeSet holds CloudFormation's changes by logical ID.
type changeSet map[string]types.ResourceChange

// whyNodesGo returns "" if a group keeps its instances. Replacement describes only the group itself, so a roll shows
// in which properties change.
func (c changeSet) whyNodesGo(id string, rolls bool) string {
	switch change := c[id]; {
	case change.Action == types.ChangeActionRemove:
		return id + " is deleted"
	case change.Replacement == types.ReplacementTrue:
		return id + " is replaced"
	}
	for _, detail := range c[id].Details {
		if detail.Target == nil {
			continue
		}
		property := aws.ToString(detail.Target.Name)
		recreates := detail.Target.RequiresRecreation == types.RequiresRecreationAlways
		if (recreates || rolls && cfn.RollsInstances(property)) && c.takesEffect(detail) {
			return property + " changes"
		}
	}
	return ""
}

// replaces tells whether a resource may lose its identity.
func (c changeSet) replaces(id string) bool {
	change := c[id]
	if change.Replacement == types.ReplacementConditional {
		return len(change.Details) == 0 || slices.ContainsFunc(change.Details, func(d types.ResourceChangeDetail) bool {
			return d.Target != nil && d.Target.RequiresRecreation != types.RequiresRecreationNever && c.takesEffect(d)
		})
	}
	return change.Action == types.ChangeActionRemove || change.Replacement == types.ReplacementTrue
}

// takesEffect sets aside a false alarm: CloudFormation lists whatever reads an attribute of a modified resource, even
// an attribute such as an ID, which stays.
func (c changeSet) takesEffect(detail types.ResourceChangeDetail) bool {
	id, attribute, _ := strings.Cut(aws.ToString(detail.CausingEntity), ".")
	cause, listed := c[id]
	if detail.Evaluation != types.EvaluationTypeDynamic || !listed || cause.Action != types.ChangeActionModify ||
		detail.ChangeSource == types.ChangeSourceParameterReference || c.replaces(id) {
		return true
	}
	return !cfn.SurvivesUpdate(attribute) && (len(cause.Details) == 0 || slices.ContainsFunc(cause.Details, c.takesEffect))
}
