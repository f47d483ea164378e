package tokens

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
)

const (
	// MaxRows is the most lines that a file may have.
	MaxRows = 250_000

	maxLineBytes = 16 << 10
	maxReported  = 20
	shortToken   = 16
)

// File is a parsed tokens.csv.
type File struct {
	// Rows are the custom tokens, in the file's order.
	Rows []Row
	// Bootstrap is the token of the kubelet-bootstrap row, if there is one, and BootstrapLine is that row's line.
	Bootstrap     string
	BootstrapLine int
	Warnings      []string
}

// line is a line of the file that says something.
type line struct {
	number    int
	separator byte
	cells     []string
	err       error
}

type parser struct {
	name      string
	file      File
	columns   layout
	separator byte
	seen      map[string]int
}

// Parse reads a tokens.csv as a person or a spreadsheet saved it. Errors and warnings start with name and a line number.
func Parse(name string, data []byte) (File, error) {
	data = text.Clean(data)
	if bytes.Count(data, []byte("\n")) > MaxRows {
		return File{}, fmt.Errorf("%s has more than the limit of %d lines; use OIDC for so many users", name, MaxRows)
	}
	lines := splitLines(string(data))
	p := parser{name: name, seen: make(map[string]int, len(lines))}
	// The first header also names the columns of any rows that sorting has moved above it.
	header := slices.IndexFunc(lines, func(l line) (isHeader bool) {
		p.columns, isHeader, _ = headerLayout(l.cells)
		return isHeader
	})
	var faults []error
	for i, l := range lines {
		if i < header && l.err == nil && (l.filled() == 1 || !slices.ContainsFunc(l.cells, looksLikeToken)) {
			l.err = l.checkTitle()
		} else if l.err == nil {
			l.err = p.add(l)
		}
		if l.err != nil && len(faults) < maxReported {
			faults = append(faults, fmt.Errorf("%s:%d: %w", name, l.number, l.err))
		}
	}
	if len(faults) > 0 {
		return File{}, errors.Join(faults...)
	}
	return p.file, nil
}

func splitLines(content string) []line {
	var lines []line
	for i, raw := range strings.Split(content, "\n") {
		// A spreadsheet may quote a comment, or name its separator on a line of its own.
		bare := trim(strings.TrimPrefix(trim(raw), `"`))
		if strings.HasPrefix(bare, "#") || i == 0 && len(bare) <= len(`sep=;"`) && strings.HasPrefix(bare, "sep=") {
			continue
		}
		l := line{number: i + 1, separator: separatorOf(raw)}
		if len(raw) > maxLineBytes {
			l.err = fmt.Errorf("the line is over the limit of %d KiB; check the file's line ends", maxLineBytes>>10)
		} else {
			l.cells, l.err = splitCells(raw, l.separator)
		}
		if l.err != nil || l.filled() > 0 {
			lines = append(lines, l)
		}
	}
	return lines
}

func (l line) filled() (count int) {
	for _, cell := range l.cells {
		if cell != "" {
			count++
		}
	}
	return count
}

// checkTitle fails for a line above the header that could as well be a row with a short token.
func (l line) checkTitle() error {
	if l.filled() > 2 && !strings.ContainsFunc(l.cells[0], isPadding) {
		return errors.New("this may be a title or a row; start it with #, or move it below the header")
	}
	return nil
}

func (p *parser) add(l line) error {
	if columns, isHeader, err := headerLayout(l.cells); isHeader {
		p.columns = columns
		return err
	}
	row, err := p.columns.row(l.cells)
	if err = cmp.Or(err, row.checkReadsBack()); err != nil {
		return err
	}
	p.separator = cmp.Or(p.separator, l.separator)
	if l.separator != p.separator || l.separator != ',' && strings.Contains(row.UID, ",") {
		return errors.New("commas, semicolons or tabs are mixed as separators; use one kind, and quote cells that hold another")
	}
	if first, repeated := p.seen[row.Token]; repeated {
		return fmt.Errorf("the token is a duplicate of line %d's; give each row its own", first)
	}
	p.seen[row.Token] = l.number
	if len(row.Token) < shortToken && len(p.file.Warnings) < maxReported {
		p.file.Warnings = append(p.file.Warnings, fmt.Sprintf(
			"%s:%d: the token is short (under %d characters) and easy to guess; `holdfast auth-token add` makes strong ones",
			p.name, l.number, shortToken))
	}
	switch {
	case row.User != BootstrapUser:
		p.file.Rows = append(p.file.Rows, row)
	case p.file.Bootstrap != "":
		return fmt.Errorf("line %d is already a %s row; keep one", p.file.BootstrapLine, BootstrapUser)
	default:
		p.file.Bootstrap, p.file.BootstrapLine = row.Token, l.number
	}
	return nil
}
