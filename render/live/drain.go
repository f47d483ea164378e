package live

import (
	"fmt"
	"time"
)

const (
	// DrainHook is the name of the lifecycle hook that holds a group's terminating instances.
	DrainHook = "holdfast-drain"
	// MaxDrainsBytes is as much of a Drains as anyone should read.
	MaxDrainsBytes = 1 << 20
)

// Drains returns the key of the cluster's Drains. Like DrainTurn, it lies beside the controllers' statuses, which no
// other group may write.
func (p Prefix) Drains() string { return p.Statuses() + "controller/drains" }

// DrainTurn returns the key of the turn that lets one controller at a time drain.
func (p Prefix) DrainTurn() string { return p.Statuses() + "controller/drain-turn" }

// Drains lists the drains that are under way, and the latest ones that ran out of time. One that succeeds leaves it.
type Drains struct {
	Format int     `json:"format"`
	List   []Drain `json:"drains"`
}

// Drain is the eviction of one terminating instance's pods.
type Drain struct {
	Instance string `json:"instance"`
	Group    string `json:"group"`
	// Deadline is when the instance goes, whatever still runs on it.
	Deadline time.Time `json:"deadline"`
	// Pods names some of those that were left at the last look, as namespace/name. MorePods counts the others.
	Pods     []string `json:"pods,omitempty"`
	MorePods int      `json:"morePods,omitempty"`
	// Message says why the pods could not be listed.
	Message string `json:"message,omitempty"`
}

// ParseDrains reads a Drains, and makes its text safe to print.
func ParseDrains(text []byte) (Drains, error) {
	var drains Drains
	if err := decode(text, &drains); err != nil {
		return Drains{}, fmt.Errorf("the list of drains %s", Printable(err.Error()))
	}
	for i := range drains.List {
		d := &drains.List[i]
		d.Instance, d.Group, d.Message = Printable(d.Instance), Printable(d.Group), Printable(d.Message)
		for j, pod := range d.Pods {
			d.Pods[j] = Printable(pod)
		}
	}
	return drains, nil
}
