// Package text undoes what editors and git do to a text file.
package text

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrConflict means that a merge has left conflict markers in a file.
var ErrConflict = errors.New("it holds merge conflict markers")

// Clean returns data without a byte order mark, in UTF-8 if the mark said UTF-16, and with \n line ends. It may return
// data itself.
func Clean(data []byte) []byte {
	if len(data) > 0 && data[0] < utf8.RuneSelf && bytes.IndexByte(data, '\r') < 0 {
		return data
	}
	// The decoders replace what is invalid with U+FFFD instead of failing.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// ConflictLine returns the number of the first line on which git marked a merge conflict, or 0.
func ConflictLine(data []byte) int {
	const marker = "<<<<<<< "
	if bytes.HasPrefix(data, []byte(marker)) {
		return 1
	}
	if before, _, found := bytes.Cut(data, []byte("\n"+marker)); found {
		return bytes.Count(before, []byte("\n")) + 2
	}
	return 0
}

// MergeAgain is the remedy for conflict markers in a file that only the merge driver can merge.
const MergeAgain = "abort the merge, and merge again after `holdfast credentials install-merge-driver`, with the key at hand"
