// Package text undoes what editors and git do to a text file.
package text

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrConflict means that a merge has left conflict markers in a file.
var ErrConflict = errors.New("it holds merge conflict markers")

// Clean returns data without a byte order mark, in UTF-8 if the mark said UTF-16, and with \n line ends.
func Clean(data []byte) []byte {
	// The decoders replace what is invalid with U+FFFD instead of failing.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// ConflictLine returns the number of the first line on which git marked a merge conflict, or 0.
func ConflictLine(data []byte) int {
	before, _, found := bytes.Cut(append([]byte("\n"), data...), []byte("\n<<<<<<< "))
	if !found {
		return 0
	}
	return bytes.Count(before, []byte("\n")) + 1
}

// MergeAgain is the remedy for conflict markers in a file that only the merge driver can merge.
const MergeAgain = "abort the merge, and merge again after `holdfast credentials install-merge-driver`, with the key at hand"
