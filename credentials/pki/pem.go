package pki

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
)

// seams mends the places where `cat` joined two files: the second may start with a byte order mark, and the first
// may lack its final newline.
var seams = strings.NewReplacer("-----\uFEFF", "-----\n", "\uFEFF", "", "----------BEGIN ", "-----\n-----BEGIN ")

// pemBlocks returns the blocks whose type ends in kind, of which there must be some.
func pemBlocks(data []byte, kind string) ([]*pem.Block, error) {
	clean := text.Clean(data)
	if line := text.ConflictLine(clean); line > 0 {
		return nil, fmt.Errorf("line %d has git's conflict markers; keep one side, with `git checkout --ours` or `--theirs`", line)
	}
	if bytes.Contains(clean, []byte("-\x00-\x00-\x00-\x00-")) {
		return nil, errors.New("part of it is in UTF-16; save each part as UTF-8 before joining them")
	}

	// encoding/pem silently skips a block that is indented or damaged, so each block is decoded on its own.
	var blocks []*pem.Block
	var pending []byte
	number, start := 0, 0
	for line := range strings.Lines(string(clean)) {
		number++
		for part := range strings.Lines(seams.Replace(line)) {
			part = strings.TrimSpace(part)
			if strings.HasPrefix(part, "-----BEGIN ") {
				if start > 0 {
					return nil, damagedBlock("starts", start)
				}
				start, pending = number, nil
			}
			pending = append(append(pending, part...), '\n')
			if !strings.HasPrefix(part, "-----END ") {
				continue
			}
			block, _ := pem.Decode(pending)
			switch {
			case start == 0:
				return nil, damagedBlock("ends", number)
			case block == nil:
				return nil, damagedBlock("starts", start)
			case strings.HasSuffix(block.Type, kind):
				blocks = append(blocks, block)
			}
			start = 0
		}
	}
	switch {
	case start > 0:
		return nil, damagedBlock("starts", start)
	case len(blocks) == 0:
		return nil, fmt.Errorf("it holds no %s in PEM form", strings.ToLower(kind))
	}
	return blocks, nil
}

func damagedBlock(edge string, line int) error {
	return fmt.Errorf("the PEM block that %s on line %d is truncated or damaged", edge, line)
}
