// Package programs runs a node's programs, and asks the API server and EC2 through the kubectl and aws that every
// controller has. Their Go clients would stay in the agent's memory for good, for calls that are rare.
package programs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// callTimeout ends a program that hangs.
const callTimeout = 2 * time.Minute

// Runner runs a program and returns its standard output.
type Runner func(ctx context.Context, program string, args ...string) (string, error)

// Run is the Runner of a node. Its error has the last line that the program wrote to standard error.
func Run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		text := bytes.TrimSpace(exit.Stderr)
		err = errors.New(string(text[bytes.LastIndexByte(text, '\n')+1:]))
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", program, err)
	}
	return string(out), nil
}

// rows splits lines of fields that tabs separate. It fails unless every line has that many.
func rows(text string, fields int) ([][]string, error) {
	var table [][]string
	for line := range strings.Lines(text) {
		row := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(row) != fields {
			return nil, fmt.Errorf("cannot read the line %q", line)
		}
		table = append(table, row)
	}
	return table, nil
}
