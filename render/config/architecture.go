package config

import (
	"regexp"
	"strings"
)

// The architectures of instance types and images, as EC2 spells them.
const (
	ArchitectureX86 = "x86_64"
	ArchitectureARM = "arm64"
)

var (
	familyPattern = regexp.MustCompile(`^[a-z-]+[0-9][a-z0-9-]*\.`)
	// A g straight after the generation stands for Graviton, as in m7g and c7gn. The first Graviton family is a1, and
	// the GB families have NVIDIA's Grace processor.
	armFamilyPattern = regexp.MustCompile(`^(a1\.|[a-z]+[0-9]+g|[a-z0-9-]+-gb[0-9])`)
)

// Architecture tells from an instance type's name whether it is ArchitectureX86 or ArchitectureARM. It returns "" for
// a Mac, which runs no Linux image, and for a name that does not follow EC2's convention.
func Architecture(instanceType string) string {
	switch {
	case !familyPattern.MatchString(instanceType) || strings.HasPrefix(instanceType, "mac"):
		return ""
	case armFamilyPattern.MatchString(instanceType):
		return ArchitectureARM
	}
	return ArchitectureX86
}

// checkArchitectures refuses instance types that no single image can serve.
func (c *Cluster) checkArchitectures(check *checker) {
	want := Architecture(c.Controller.InstanceType)
	for path, machine := range c.machines() {
		if got := Architecture(machine.InstanceType); got != want && got != "" && want != "" {
			check.failUnlessEditedf([]string{launchTemplate}, path+".instanceType",
				"(%s) is %s and the controllers' (%s) is %s, but one amiId serves all groups; choose types of one architecture",
				machine.InstanceType, got, c.Controller.InstanceType, want)
		}
	}
}
