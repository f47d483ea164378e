package templates

// DivideBudget lets a test reach the limits on steps and calls quickly.
func (s *Set) DivideBudget(by int) {
	s.budget.allowed.steps /= by
	s.budget.allowed.calls /= by
}
