package tokens

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// layout gives the position of each column.
type layout [5]int

const (
	tokenColumn = iota
	userColumn
	uidColumn
	groupsColumn
	expiresColumn

	absent = -1
)

var standardLayout = layout{0, 1, 2, 3, 4}

var headings = map[string]int{
	"token": tokenColumn, "tokens": tokenColumn, "bearertoken": tokenColumn, "authtoken": tokenColumn,
	"apitoken": tokenColumn, "accesstoken": tokenColumn, "secret": tokenColumn, "password": tokenColumn,
	"user": userColumn, "users": userColumn, "username": userColumn, "name": userColumn, "login": userColumn,
	"uid": uidColumn, "id": uidColumn, "userid": uidColumn, "useruid": uidColumn,
	"group": groupsColumn, "groups": groupsColumn, "groupnames": groupsColumn,
	"expires": expiresColumn, "expiry": expiresColumn,
}

var headingNoise = strings.NewReplacer(" ", "", "_", "", "-", "", "(s)", "s")

// looksLikeToken reports whether a cell is too long for a heading, and is not words.
func looksLikeToken(cell string) bool {
	return len(cell) >= shortToken && !strings.ContainsFunc(cell, isPadding)
}

// headerLayout reports whether cells are a header row and, if so, how it orders the columns. A row with a token is
// never a header, whatever its user and groups are called.
func headerLayout(cells []string) (columns layout, isHeader bool, err error) {
	if slices.ContainsFunc(cells, looksLikeToken) {
		return standardLayout, false, nil
	}
	columns = layout{absent, absent, absent, absent, absent}
	named, inOrder := 0, true
	for i, cell := range cells {
		if column, ok := headings[headingNoise.Replace(strings.ToLower(cell))]; ok && columns[column] == absent {
			columns[column] = i
			named++
			inOrder = inOrder && column == i
		}
	}
	switch {
	case named < 2 || columns[tokenColumn] == absent && !slices.Contains(columns[:], 0):
		return standardLayout, false, nil
	case inOrder:
		return standardLayout, true, nil
	case slices.Contains(columns[:groupsColumn], absent):
		return standardLayout, true, errors.New("this header is unclear; name the columns token, user, uid and groups")
	}
	return columns, true, nil
}

var looksLikeDate = regexp.MustCompile(`^[0-9]+[-/.][0-9]`)

var errTooManyColumns = errors.New(`too many columns; keep only token, user, uid, groups and expires, ` +
	`with all groups in one quoted cell, as in "group1,group2"`)

func (l layout) row(cells []string) (row Row, err error) {
	if len(cells) <= slices.Max(l[:groupsColumn]) {
		return row, errors.New(`too few columns; write token,user,uid and optionally "group1,group2"`)
	}
	var values [len(l)]string
	for i, cell := range cells {
		if column := slices.Index(l[:], i); column >= 0 {
			values[column] = cell
		} else if cell != "" {
			return row, errTooManyColumns
		}
	}
	row = Row{Token: values[tokenColumn], User: values[userColumn], UID: values[uidColumn], Groups: splitGroups(values[groupsColumn])}
	switch expiry := values[expiresColumn]; {
	case strings.HasPrefix(row.Token, "#"):
		return row, errors.New("the token starts with #; to comment the row out, start the line with #")
	case expiry == "":
	case !looksLikeDate.MatchString(expiry): // more likely a second group
		return row, errTooManyColumns
	default:
		if row.Expires, err = parseExpiry(expiry); err != nil {
			return row, err
		}
	}
	return row, row.check()
}
