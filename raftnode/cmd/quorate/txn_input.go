package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	strictjson "sigs.k8s.io/json"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// This file turns the JSON that [txnHelp] describes into a transaction.

// maxTxnText has room for the largest transaction in base64.
const maxTxnText = 8 << 20

// txnInput keeps its items encoded, so that their number is checked before they are decoded, and an
// error can name one.
type txnInput struct {
	If   []json.RawMessage `json:"if"`
	Then []json.RawMessage `json:"then"`
	Else []json.RawMessage `json:"else"`
}

func parseTxn(text []byte) (txn kv.Txn, err error) {
	var in txnInput
	if len(bytes.TrimSpace(text)) == 0 {
		return txn, errors.New("the input is empty")
	}
	if err := cmp.Or(checkUnicode(text), decodeStrictly(text, &in)); err != nil {
		return txn, err
	}
	switch n := len(in.If) + len(in.Then) + len(in.Else); {
	case n == 0:
		return txn, errors.New(`it has nothing in "if", "then" or "else"`)
	case n > kv.MaxTxnOps:
		return txn, kvproto.ErrTooManyOps
	}
	var errs [3]error
	txn.If, errs[0] = parseItems("if", in.If, conditionInput.condition)
	txn.Then, errs[1] = parseItems("then", in.Then, opInput.op)
	txn.Else, errs[2] = parseItems("else", in.Else, opInput.op)
	return txn, errors.Join(errs[:]...)
}

func parseItems[In, Out any](list string, items []json.RawMessage, convert func(In) (Out, error)) ([]Out, error) {
	converted := make([]Out, len(items))
	for i, item := range items {
		var in In
		err := decodeStrictly(item, &in)
		if err == nil {
			converted[i], err = convert(in)
		}
		if err != nil {
			return nil, fmt.Errorf("item %d of %q: %w", i+1, list, err)
		}
	}
	return converted, nil
}

// decodeStrictly refuses a field that is unknown or repeated. Package encoding/json would take the last
// of two lists of conditions, and drop the first.
func decodeStrictly[T any](text []byte, into *T) error {
	faults, err := strictjson.UnmarshalStrict(text, into)
	if isSyntax, offset := strictjson.SyntaxErrorOffset(err); isSyntax {
		return fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(text[:max(offset-1, 0)], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok { // Its own words name Go's types.
		return fmt.Errorf("a JSON %s is not allowed %s", mismatch.Value, describeField(mismatch.Field))
	}
	return cmp.Or(err, errors.Join(faults...))
}

var lastName = regexp.MustCompile(`[^.]+$`)

func describeField(path string) string {
	if path == "" {
		return "here: write an object"
	}
	return fmt.Sprintf("in %q", lastName.FindString(path))
}

// escapes matches each escape in JSON. Its group is half of a surrogate pair that lacks the other half.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// checkUnicode refuses what the decoder would silently replace with U+FFFD.
func checkUnicode(text []byte) error {
	valid := utf8.Valid(text)
	for valid {
		match := escapes.FindSubmatchIndex(text)
		if match == nil {
			return nil
		}
		valid, text = match[2] < 0, text[match[1]:]
	}
	return errors.New(`it has text that is not valid Unicode: give such bytes in a field such as "value_base64"`)
}

// countGiven returns how many of its arguments are true.
func countGiven(given ...bool) (n int) {
	for _, is := range given {
		if is {
			n++
		}
	}
	return n
}

// eitherForm returns a field that may be given as text or in base64, or nil if it is not given.
func eitherForm(name string, text *string, encoded []byte) (*string, error) {
	switch {
	case encoded == nil:
		return text, nil
	case text != nil:
		return nil, fmt.Errorf(`give "%s" or "%[1]s_base64", not both`, name)
	}
	return new(string(encoded)), nil
}

type keyInput struct {
	Key       *string `json:"key"`
	KeyBase64 []byte  `json:"key_base64"`
}

type valueInput struct {
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64"`
}

type keysInput struct {
	keyInput
	Prefix       *string `json:"prefix"`
	PrefixBase64 []byte  `json:"prefix_base64"`
	From         *string `json:"from"`
	FromBase64   []byte  `json:"from_base64"`
	To           *string `json:"to"`
	ToBase64     []byte  `json:"to_base64"`
}

// keys returns the range, and whether it is open at either end, as an unset variable could make it.
func (in keysInput) keys() (_ kv.Keys, open bool, _ error) {
	key, keyErr := eitherForm("key", in.Key, in.KeyBase64)
	prefix, prefixErr := eitherForm("prefix", in.Prefix, in.PrefixBase64)
	from, fromErr := eitherForm("from", in.From, in.FromBase64)
	to, toErr := eitherForm("to", in.To, in.ToBase64)
	start := *cmp.Or(from, new(""))
	switch err := cmp.Or(keyErr, prefixErr, fromErr, toErr); {
	case err != nil:
		return kv.Keys{}, false, err
	case countGiven(key != nil, prefix != nil, from != nil || to != nil) != 1:
		return kv.Keys{}, false, errors.New(`give one of "key", "prefix", or "from" and "to"`)
	case key != nil:
		return kv.Key(*key), false, kvproto.ValidateKey([]byte(*key))
	case prefix != nil:
		return kv.Prefix(*prefix), *prefix == "", nil
	case to == nil:
		return kv.From(start), true, nil
	case start >= *to:
		return kv.Keys{}, false, errors.New(`"from" is not before "to", so no key is between them`)
	}
	return kv.Between(start, *to), start == "", nil
}

type conditionInput struct {
	keysInput
	valueInput
	Exists   *bool     `json:"exists"`
	Revision *uint64   `json:"revision"`
	Created  *uint64   `json:"created"`
	Version  *uint64   `json:"version"`
	Lease    *lease.ID `json:"lease"`
	Compare  *string   `json:"compare"`
}

var comparisons = map[string]kv.Comparison{"=": kv.Equal, "!=": kv.NotEqual, "<": kv.Less, ">": kv.Greater}

func (in conditionInput) condition() (none kv.Condition, _ error) {
	keys, _, keysErr := in.keys()
	value, valueErr := eitherForm("value", in.Value, in.ValueBase64)
	comparison := comparisons[*cmp.Or(in.Compare, new("="))]
	switch err := cmp.Or(keysErr, valueErr); {
	case err != nil:
		return none, err
	case countGiven(in.Exists != nil, value != nil, in.Revision != nil, in.Created != nil, in.Version != nil, in.Lease != nil) != 1:
		return none, errors.New(`give one of "exists", "value", "revision", "created", "version" and "lease"`)
	case comparison == 0:
		return none, errors.New(`"compare" must be "=", "!=", "<" or ">"`)
	case value != nil:
		return keys.Value(comparison, []byte(*value)), nil
	case in.Revision != nil:
		return keys.Revision(comparison, *in.Revision), nil
	case in.Created != nil:
		return keys.Created(comparison, *in.Created), nil
	case in.Version != nil:
		return keys.Version(comparison, *in.Version), nil
	case in.Lease != nil:
		return keys.Lease(comparison, *in.Lease), nil
	case in.Compare != nil:
		return none, errors.New(`"exists" takes no "compare"`)
	case *in.Exists:
		return keys.Exists(), nil
	}
	return keys.Absent(), nil
}

type opInput struct {
	Put    *putInput    `json:"put"`
	Delete *deleteInput `json:"delete"`
	Get    *getInput    `json:"get"`
	Count  *countInput  `json:"count"`
}

type putInput struct {
	keyInput
	valueInput
	Lease    *lease.ID `json:"lease"`
	Previous bool      `json:"previous"`
}

type deleteInput struct {
	keysInput
	Previous bool `json:"previous"`
}

type countInput struct {
	keysInput
	Revision uint64 `json:"revision"`
}

type getInput struct {
	countInput
	Limit    uint32 `json:"limit"`
	Reverse  bool   `json:"reverse"`
	KeysOnly bool   `json:"keys_only"`
}

func (in opInput) op() (kv.Op, error) {
	switch {
	case countGiven(in.Put != nil, in.Delete != nil, in.Get != nil, in.Count != nil) != 1:
		return nil, errors.New(`give one of "put", "delete", "get" and "count"`)
	case in.Put != nil:
		return in.Put.op()
	case in.Get != nil:
		keys, _, err := in.Get.keys()
		return kv.Range{Keys: keys, Limit: int(in.Get.Limit), Reverse: in.Get.Reverse, KeysOnly: in.Get.KeysOnly, Revision: in.Get.Revision}, err
	case in.Count != nil:
		keys, _, err := in.Count.keys()
		return kv.Count{Keys: keys, Revision: in.Count.Revision}, err
	}
	keys, open, err := in.Delete.keys()
	if open {
		err = errors.New(`a delete needs a key, a prefix, or both "from" and "to", and none may be empty; is a variable unset?`)
	}
	return kv.Delete{Keys: keys, Previous: in.Delete.Previous}, err
}

func (in putInput) op() (kv.Op, error) {
	key, keyErr := eitherForm("key", in.Key, in.KeyBase64)
	value, valueErr := eitherForm("value", in.Value, in.ValueBase64)
	switch err := cmp.Or(keyErr, valueErr); {
	case err != nil:
		return nil, err
	case key == nil || value == nil:
		return nil, errors.New(`a put needs a "key" and a "value"`)
	case in.Lease != nil && *in.Lease == 0:
		return nil, errors.New(`"lease": ` + neverEmpty["lease"])
	}
	put := kv.Put{Key: *key, Value: []byte(*value), Lease: *cmp.Or(in.Lease, new(lease.ID)), Previous: in.Previous}
	return put, kvproto.ValidateKey([]byte(*key))
}
