package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/render/config"
)

func TestTheArchitectureOfAnInstanceType(t *testing.T) {
	for want, types := range map[string]string{
		config.ArchitectureARM: "a1.large t4g.small m7g.metal c7gn.large m6gd.large im4gn.large is4gen.large g5g.xlarge " +
			"hpc7g.4xlarge x2gd.large i8ge.large p6e-gb200.36xlarge",
		config.ArchitectureX86: "t3.medium t3a.large m7i-flex.large g4dn.xlarge g5.xlarge g6e.xlarge gr6.4xlarge " +
			"u-6tb1.metal u7i-12tb.224xlarge inf2.xlarge p6-b200.48xlarge c5.large",
		"": "mac1.metal mac2-m2.metal mac-m4.metal large",
	} {
		for instanceType := range strings.FieldsSeq(types) {
			assert.Equal(t, want, config.Architecture(instanceType), instanceType)
		}
	}
}
