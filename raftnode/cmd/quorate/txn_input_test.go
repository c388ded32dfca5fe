package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/quorate/quorate/lease/kv"
)

const everyTxnForm = `{
	"if": [{"key": "k", "exists": true}, {"prefix": "", "exists": false}, {"to": "m", "value": "\ud83d\ude00\\ud800", "compare": "!="},
		{"key_base64": "/w==", "revision": 0}, {"from": "a", "created": 2, "compare": "<"}, {"key": "k", "version": 3, "compare": ">"}, {"key": "k", "lease": ""}],
	"then": [{"put": {"key": "k", "value": null, "value_base64": "", "lease": "17", "previous": true}}, {"delete": {"from_base64": "AA==", "to_base64": "AQ=="}}],
	"else": [{"get": {"prefix_base64": "/w==", "limit": 2, "reverse": true, "keys_only": true, "revision": 4}}, {"count": {"prefix": "p", "revision": 5}}]}`

func TestEveryFormOfATransactionIsRead(t *testing.T) {
	k := kv.Key("k")
	want := kv.Txn{
		If: []kv.Condition{
			k.Exists(), kv.Prefix("").Absent(), kv.Between("", "m").Value(kv.NotEqual, []byte("\U0001f600\\ud800")),
			kv.Key("\xff").Revision(kv.Equal, 0), kv.From("a").Created(kv.Less, 2), k.Version(kv.Greater, 3), k.Lease(kv.Equal, 0),
		},
		Then: []kv.Op{kv.Put{Key: "k", Value: []byte{}, Lease: 17, Previous: true}, kv.Delete{Keys: kv.Between("\x00", "\x01")}},
		Else: []kv.Op{kv.Range{Keys: kv.Prefix("\xff"), Limit: 2, Reverse: true, KeysOnly: true, Revision: 4}, kv.Count{Keys: kv.Prefix("p"), Revision: 5}},
	}
	if got, err := parseTxn([]byte(everyTxnForm)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestADoubtfulTransactionIsRefusedWithTheCause(t *testing.T) {
	then := func(op string) string { return `{"then": [` + op + `]}` }
	when := func(condition string) string { return `{"if": [{"key": "k", ` + condition + `}]}` }
	for text, words := range map[string]string{
		" \n": "empty", "null": "nothing", "{}": "nothing", "[]": "write an object", "{\n\n\"if\": [,]}": "line 3", "{} {}": "not JSON", "{": "line 1",
		`{"If": []}`: `unknown field "If"`, `{"if": [], "if": []}`: `duplicate field "if"`, `{"if": {}}`: `object is not allowed in "if"`,

		when(`"revision": null`):               "give one of",
		when(`"revision": "7"`):                `string is not allowed in "revision"`,
		when(`"revision": -1`):                 `number -1 is not allowed`,
		when(`"revision": 1, "version": 1`):    "give one of",
		when(`"revision": 1, "compare": ">="`): `"compare" must be`,
		when(`"exists": true, "compare": "="`): "takes no",
		when(`"exists": true, "prefix": "p"`):  `give one of "key"`,
		when(`"value": "` + "\xff" + `"`):      "Unicode",
		when(`"value": "\\\udcff"`):            "Unicode",
		when(`"value_base64": "?"`):            "base64",

		then(`null`): "give one of",
		then(`{"get": {"key": "k"}, "count": {"key": "k"}}`):    "give one of",
		then(`{"get": {"key": "k", "key_base64": "AA=="}}`):     "not both",
		then(`{"get": {"from": "b", "to": "a"}}`):               "not before",
		then(`{"put": {"key": "k"}}`):                           "needs",
		then(`{"put": {"key": "", "value": ""}}`):               "key is empty",
		then(`{"put": {"key": "k", "value": "", "lease": ""}}`): "not a lease ID",
		then(`{"delete": {}}`):                                  "give one of",
		then(`{"delete": {"prefix": "p", "limit": 1}}`):         "unknown field",
		then(`{"delete": {"prefix_base64": ""}}`):               "variable unset",
		then(`{"delete": {"from": "a"}}`):                       "variable unset",
		then(`{"delete": {"from": "", "to": "z"}}`):             "variable unset",
		then(strings.Repeat(`{},`, kv.MaxTxnOps) + `{}`):        "limit",
	} {
		if _, err := parseTxn([]byte(text)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%.80s gives %v, want %q", text, err, words)
		}
	}
}

func FuzzNoTransactionDeletesEveryKey(f *testing.F) {
	f.Add(everyTxnForm)
	f.Add(`{"else": [{"delete": {"prefix": ""}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		txn, err := parseTxn([]byte(text))
		for _, op := range append(txn.Then, txn.Else...) {
			if del, ok := op.(kv.Delete); ok && err == nil && del.Keys == kv.Prefix("") {
				t.Errorf("%q deletes every key", text)
			}
		}
	})
}
