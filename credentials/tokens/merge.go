package tokens

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Merge keeps the changes that each side made to base. It refuses two different changes to one user's rows.
func Merge(base, ours, theirs []Row) ([]Row, error) {
	b, o, t := byUser(base), byUser(ours), byUser(theirs)
	var merged []Row
	var conflicts []string
	for _, user := range usersOf(b, o, t) {
		switch {
		case sameRows(o[user], b[user]):
			merged = append(merged, t[user]...)
		case sameRows(t[user], b[user]) || sameRows(t[user], o[user]):
			merged = append(merged, o[user]...)
		default:
			conflicts = append(conflicts, user)
		}
	}
	if len(conflicts) > 0 {
		return nil, fmt.Errorf("both sides changed the row of %s, differently", strings.Join(conflicts, ", "))
	}
	owners := make(map[string]string, len(merged))
	for _, row := range merged {
		if owner, taken := owners[row.Token]; taken {
			return nil, fmt.Errorf("the two sides give one token to both %s and %s", owner, row.User)
		}
		owners[row.Token] = row.User
	}
	return merged, nil
}

func byUser(rows []Row) map[string][]Row {
	users := make(map[string][]Row, len(rows))
	for _, row := range rows {
		users[row.User] = append(users[row.User], row)
	}
	return users
}

func usersOf(sides ...map[string][]Row) []string {
	var users []string
	for _, side := range sides {
		users = slices.AppendSeq(users, maps.Keys(side))
	}
	slices.Sort(users)
	return slices.Compact(users)
}

func sameRows(a, b []Row) bool { return bytes.Equal(Format(a), Format(b)) }

// Diff returns the rows that only after has, and those that only before has.
func Diff(before, after []Row) (added, removed []Row) {
	return without(after, before), without(before, after)
}

func without(rows, others []Row) []Row {
	if len(rows) == 0 || len(others) == 0 {
		return slices.Clone(rows)
	}
	byToken := make(map[string][]Row, len(others))
	for _, row := range others {
		byToken[row.Token] = append(byToken[row.Token], row)
	}
	return slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return slices.ContainsFunc(byToken[row.Token], row.equal) })
}

func (r Row) equal(other Row) bool {
	return r.Token == other.Token && r.User == other.User && r.UID == other.UID &&
		slices.Equal(r.Groups, other.Groups) && r.Expires.Equal(other.Expires)
}
