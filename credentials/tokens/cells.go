package tokens

import (
	"errors"
	"strings"
	"unicode/utf8"
)

var errQuoting = errors.New(`bad quoting; put a whole cell between straight double quotes, on one line`)

// separatorOf returns the first comma, semicolon or tab outside quotes, or 0. A tab beside a comma or semicolon is
// only padding.
func separatorOf(line string) byte {
	if line = trim(line); strings.HasPrefix(line, `"`) {
		_, line, _ = cutQuoted(line[1:])
	}
	i := strings.IndexAny(line, ",;\t")
	if i < 0 {
		return 0
	}
	if rest := trim(line[i:]); rest[0] == ',' || rest[0] == ';' {
		return rest[0]
	}
	return '\t'
}

// splitCells splits one line. encoding/csv will not do: it rejects spaces around quotes, and knows no comments at
// the end of a line.
func splitCells(line string, separator byte) ([]string, error) {
	if !utf8.ValidString(line) || strings.ContainsAny(line, "\x00\uFFFD") {
		return nil, errors.New("this is not UTF-8; save the file as CSV UTF-8")
	}
	isMargin := func(c rune) bool { return c != rune(separator) && isPadding(c) }
	var cells []string
	for {
		var cell string
		var err error
		if line = strings.TrimLeftFunc(line, isMargin); strings.HasPrefix(line, `"`) {
			cell, line, err = cutQuoted(line[1:])
		} else {
			cell, line, err = cutBare(line, separator)
		}
		if err != nil {
			return nil, err
		}
		cells = append(cells, trim(cell))
		switch line = strings.TrimLeftFunc(line, isMargin); {
		case line == "" || line[0] == '#':
			return cells, nil
		case line[0] != separator:
			return nil, errQuoting
		}
		line = line[1:]
	}
}

func cutQuoted(line string) (cell, rest string, err error) {
	for i := 0; i < len(line); i++ {
		if line[i] != '"' {
			continue
		}
		if !strings.HasPrefix(line[i+1:], `"`) {
			return strings.ReplaceAll(line[:i], `""`, `"`), line[i+1:], nil
		}
		i++
	}
	return "", "", errQuoting
}

func cutBare(line string, separator byte) (cell, rest string, err error) {
	end := strings.IndexByte(line, separator)
	if end < 0 {
		end = len(line)
	}
	for i := range end {
		if line[i] != '#' || i > 0 && line[i-1] != ' ' && line[i-1] != '\t' {
			continue
		}
		if i+1 < len(line) && line[i+1] != ' ' {
			return "", "", errors.New("a # may start a comment or be part of a name; put a space after it, or quote the cell")
		}
		end = i
		break
	}
	if strings.ContainsAny(line[:end], `"“”`) {
		return "", "", errQuoting
	}
	return line[:end], line[end:], nil
}
