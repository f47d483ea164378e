package live

// AgentParameters gives, by architecture, the parameter of the stack that carries the agent's SHA-256 to the pointers.
func AgentParameters() map[string]string {
	return map[string]string{"amd64": "HoldfastAgentAmd64", "arm64": "HoldfastAgentArm64"}
}
