package templates

import (
	"fmt"
	"reflect"
	"strings"
	"text/template"
	"text/template/parse"
)

// The limits on evaluating one file, with all that it includes. They count work and not time, so that a template
// passes or fails alike on every machine.
const (
	maxOutputBytes  = 4 << 20
	maxIncludeDepth = 50
	// A step is a turn of a loop, or a call of a template.
	maxSteps         = 5_000_000
	maxFunctionCalls = 1_000_000
	// maxValueBytes bounds one result of a function, and maxTotalBytes all of them together.
	maxValueBytes = 16 << 20
	maxTotalBytes = 256 << 20
)

// limitError says which limit a template has passed.
type limitError string

func (e limitError) Error() string { return string(e) }

var (
	errTooLarge    = limitError(fmt.Sprintf("the output is over the limit of %d MiB", maxOutputBytes>>20))
	errTooDeep     = limitError(fmt.Sprintf("include is nested past the limit of %d", maxIncludeDepth))
	errTooLong     = limitError(fmt.Sprintf("it takes more than the limit of %d steps", maxSteps))
	errManyCalls   = limitError(fmt.Sprintf("it makes more than the limit of %d function calls", maxFunctionCalls))
	errLargeValue  = limitError(fmt.Sprintf("a value is over the limit of %d MiB", maxValueBytes>>20))
	errManyValues  = limitError(fmt.Sprintf("its values add up to more than the limit of %d MiB", maxTotalBytes>>20))
	errInterrupted = limitError("it was interrupted")
)

// work is an amount of each thing that is limited.
type work struct{ steps, calls, bytes int }

// budget is what one evaluation may still do.
type budget struct {
	allowed, left work
	// place is the file and line of the last step.
	place []byte
	stop  <-chan struct{}
}

// spend takes an amount from what is left, and fails with over if that is not enough.
func (b *budget) spend(left *int, amount int, over limitError) error {
	select {
	case <-b.stop:
		return errInterrupted
	default:
	}
	if *left -= amount; *left < 0 {
		return over
	}
	return nil
}

// output collects a template's result, and counts the empty texts that countSteps has added.
type output struct {
	text   []byte
	budget *budget
}

func (o *output) Write(data []byte) (int, error) {
	switch {
	case len(data) == 0 && cap(data) > 0 && data[:1][0] == stepMark:
		o.budget.place = data[1:cap(data)]
		return 0, o.budget.spend(&o.budget.left.steps, 1, errTooLong)
	case len(o.text)+len(data) > maxOutputBytes:
		return 0, errTooLarge
	}
	o.text = append(o.text, data...)
	return len(data), nil
}

const stepMark = 0

// countSteps starts a template's body, and that of each loop in it, with an empty text. text/template has no hook, but
// it writes even an empty text, so a loop that prints nothing is still counted and can be stopped. Beyond its length,
// the text's slice holds stepMark and the place, for the error.
func countSteps(tree *parse.Tree, source string) {
	prepend := func(list *parse.ListNode, at parse.Pos) {
		text := fmt.Appendf([]byte{stepMark}, "%s:%d", tree.ParseName, 1+strings.Count(source[:at], "\n"))
		empty := &parse.TextNode{NodeType: parse.NodeText, Pos: list.Pos, Text: text[:0:len(text)]}
		list.Nodes = append([]parse.Node{empty}, list.Nodes...)
	}
	var visit func(lists ...*parse.ListNode)
	visit = func(lists ...*parse.ListNode) {
		for _, list := range lists {
			if list == nil {
				continue
			}
			for _, node := range list.Nodes {
				switch node := node.(type) {
				case *parse.IfNode:
					visit(node.List, node.ElseList)
				case *parse.WithNode:
					visit(node.List, node.ElseList)
				case *parse.RangeNode:
					visit(node.List, node.ElseList)
					prepend(node.List, node.Pos)
				}
			}
		}
	}
	visit(tree.Root)
	prepend(tree.Root, tree.Root.Pos)
}

// multipliers are the functions whose result can be as large as the product of their arguments. Each entry bounds
// that size, so that the call can be refused before it allocates.
var multipliers = map[string]func(args []reflect.Value) float64{
	"indent": indented, "nindent": indented,
	"regexReplaceAll": regexReplaced, "regexReplaceAllLiteral": regexReplaced,
	"replace": func(args []reflect.Value) float64 {
		return float64(strings.Count(args[2].String(), args[0].String())) * float64(args[1].Len())
	},
	"join": func(args []reflect.Value) float64 { return float64(args[0].Len()) * float64(length(args[1])) },
	"printf": func(args []reflect.Value) float64 {
		return float64(strings.Count(args[0].String(), "%")) * float64(size(args[1], 0))
	},
}

func indented(args []reflect.Value) float64 {
	return float64(args[0].Int()) * float64(1+strings.Count(args[1].String(), "\n"))
}

func regexReplaced(args []reflect.Value) float64 {
	return float64(1+args[1].Len()) * float64(args[2].Len())
}

// metered returns functions that charge each call and its result to b.
func (b *budget) metered(functions template.FuncMap) template.FuncMap {
	// text/template turns a function's panic into its error.
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	metered := make(template.FuncMap, len(functions))
	for name, function := range functions {
		inner, bound := reflect.ValueOf(function), multipliers[name]
		call := inner.Call
		if inner.Type().IsVariadic() {
			call = inner.CallSlice
		}
		metered[name] = reflect.MakeFunc(inner.Type(), func(args []reflect.Value) []reflect.Value {
			check(b.spend(&b.left.calls, 1, errManyCalls))
			if bound != nil && bound(args) > maxTotalBytes {
				panic(errLargeValue)
			}
			results := call(args)
			if size(results[0], 0) > maxValueBytes {
				panic(errLargeValue)
			}
			check(b.spend(&b.left.bytes, length(results[0]), errManyValues))
			return results
		}).Interface()
	}
	return metered
}

// length is a string's bytes, or the items of a list or dictionary.
func length(value reflect.Value) int {
	switch value.Kind() {
	case reflect.Interface:
		return length(value.Elem())
	case reflect.String, reflect.Slice, reflect.Map:
		return value.Len()
	}
	return 0
}

// size estimates how large a value is when printed, and stops counting soon after maxValueBytes. A list that holds
// another twice counts it twice, and a dictionary that holds itself is too large.
func size(value reflect.Value, depth int) int {
	const itemBytes, settingsBytes, maxDepth = 16, 1 << 10, 1000
	total := itemBytes
	switch kind := value.Kind(); {
	case depth > maxDepth:
		return maxValueBytes + 1
	case kind == reflect.Interface:
		return size(value.Elem(), depth)
	case kind == reflect.String:
		return itemBytes + value.Len()
	case kind == reflect.Struct || kind == reflect.Pointer:
		return settingsBytes
	case kind == reflect.Slice:
		for i := 0; i < value.Len() && total <= maxValueBytes; i++ {
			total += size(value.Index(i), depth+1)
		}
	case kind == reflect.Map:
		for entries := value.MapRange(); entries.Next() && total <= maxValueBytes; {
			total += length(entries.Key()) + size(entries.Value(), depth+1)
		}
	}
	return total
}
