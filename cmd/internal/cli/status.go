package cli

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-k8s/holdfast/render/deploy"
)

func (a *app) statusCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Report on the stack and its node groups",
		Long: `Reports the stack's state and outputs, and counts each group's instances. If the last operation failed, it gives the
cause and exits 2.

With live delivery it lists each instance in service as current, behind or failed, and exits 2 if one has failed.`,
		Example: `  holdfast status
  holdfast status --wait -o json`,
		Args: cobra.NoArgs,
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := a.deployment(cmd).Status(cmd.Context(), wait)
		if err == nil {
			err = a.printStatus(status, output)
		}
		if err == nil && status.Failed() {
			return errFindings
		}
		return err
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "first follow an operation that is under way")
	return cmd
}

func (a *app) printStatus(status *deploy.Status, output *format) error {
	if output.isJSON() {
		return a.printJSON(status)
	}
	facts := [][]string{
		{"Stack", status.Name}, {"State", status.State}, {"Updated", status.Updated.Format(time.RFC3339)},
		{"Failure", status.Failure}, {"Remedy", status.Remedy}, {"Credentials", status.Record},
	}
	for _, name := range slices.Sorted(maps.Keys(status.Outputs)) {
		facts = append(facts, []string{name, status.Outputs[name]})
	}
	facts = slices.DeleteFunc(facts, func(fact []string) bool { return fact[1] == "" })
	if err := a.printTable(facts); err != nil || len(status.Groups) == 0 {
		return err
	}
	rows := [][]string{{"GROUP", "IN SERVICE", "MIN", "MAX", "OUTDATED", "AUTO SCALING GROUP"}}
	for _, g := range status.Groups {
		rows = append(rows, []string{
			g.Name, fmt.Sprintf("%d/%d", g.InService, g.Desired), fmt.Sprint(g.MinSize), fmt.Sprint(g.MaxSize),
			fmt.Sprint(g.Outdated), g.AutoScalingGroup,
		})
	}
	fmt.Fprintln(a.Stdout)
	if err := a.printTable(rows); err != nil {
		return err
	}
	return a.printInstances(status.Instances)
}

func (a *app) printInstances(instances []deploy.InstanceStatus) error {
	if len(instances) == 0 {
		return nil
	}
	rows := [][]string{{"INSTANCE", "GROUP", "CREDENTIALS", "MESSAGE"}}
	for _, instance := range instances {
		rows = append(rows, []string{instance.ID, instance.Group, string(instance.State), instance.Message})
	}
	fmt.Fprintln(a.Stdout)
	return a.printTable(rows)
}
