package main

import (
	"encoding"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/internal/compat"
)

// printed says what each command prints under --json. Of several commands that print the
// same type, only one is listed.
var printed = map[string][]report{
	"backup": {backupReport{}}, "can-stop": {safetyReport{}}, "certs": {certsReport{}}, "get": {entryReport{}},
	"inspect": {inspectReport{}}, "lease grant": {leaseReport{}}, "list": {entriesReport{}}, "list --count": {countReport{}}, "list --keys-only": {keysOnlyReport{}}, "members": {rosterReport{}},
	"op": {operationReport{}}, "ops": {operationsReport{}}, "policy": {policyReport{}}, "put": {writeReport{}},
	"del --prefix": {deletedReport{}}, "txn": {txnReport{}}, "history show": {historyReport{}},
	"import etcd": {importReport{}}, "restore": {epochReport{}}, "recover --salvage": {salvageReport{}}, "status": {statusReport{}}, "transfer": {leaderReport{}}, "version": {versionReport{}},
	"raise-version": {raiseReport{}}, "watch keys": {keyEventReport{}, watchStateReport{}}, "watch members": {eventReport{}},
	"lease list": {leasesReport{}}, "lease keys": {leaseKeysReport{}},
	"machine watch": {machineEventReport{}, watchStateReport{}},
	"machine get":   {machineKeyReport{}}, "machine list": {machineKeysReport{}}, "machine propose": {resultReport{}, rejectionReport{}},
}

func TestTheCommandKeepsItsPromise(t *testing.T) {
	facts := commandFacts(new(app).rootCommand())
	for meaning, code := range map[string]int{
		"done": exitDone, "failed": exitFailed, "wrong usage": exitUsage, "not found": exitNotFound, "removed": exitRemoved,
		"a condition that does not hold": exitConflict,
	} {
		facts = append(facts, fmt.Sprintf("quorate: exits with %d for %s", code, meaning))
	}
	facts = append(facts, jsonFacts("quorate txn: reads $", reflect.TypeFor[txnInput](), "")...)
	facts = append(facts, jsonFacts("quorate txn: reads $.if[]", reflect.TypeFor[conditionInput](), "")...)
	facts = append(facts, jsonFacts("quorate txn: reads $.then[]", reflect.TypeFor[opInput](), "")...)
	var listed []string
	for command, reports := range printed {
		for _, r := range reports {
			listed = append(listed, reflect.TypeOf(r).Name())
			facts = append(facts, jsonFacts("quorate "+command+": prints $", reflect.TypeOf(r), "")...)
		}
	}
	for _, name := range reportTypes(t) {
		if !slices.Contains(listed, name) {
			t.Errorf("add %s to the table of what is printed", name)
		}
	}
	compat.Check(t, "testdata/promised.txt", facts)
}

func commandFacts(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	facts := []string{path + ": is a command"}
	for _, alias := range cmd.Aliases {
		facts = append(facts, path+": is also called "+alias)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		facts = append(facts, fmt.Sprintf("%s: takes --%s %s, by default %q", path, f.Name, f.Value.Type(), f.DefValue))
		if f.Shorthand != "" {
			facts = append(facts, fmt.Sprintf("%s: takes -%s for --%s", path, f.Shorthand, f.Name))
		}
	})
	for _, sub := range cmd.Commands() {
		facts = append(facts, commandFacts(sub)...)
	}
	return facts
}

// jsonFacts describes the JSON of a value at path, whose field has the given options.
func jsonFacts(path string, t reflect.Type, options string) []string {
	is := func(kind string) []string { return []string{strings.TrimSpace(path + " " + kind + " " + options)} }
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		if options == "" {
			options = "or null"
		}
		return jsonFacts(path, t.Elem(), options)
	case t.Kind() == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return is("string")
	case t.Kind() == reflect.Bool:
		return is("boolean")
	case zero.CanInt(), zero.CanUint():
		return is("integer")
	case zero.CanFloat():
		return is("number")
	case t == reflect.TypeFor[json.RawMessage]():
		return nil
	case t == reflect.TypeFor[[]byte]():
		return is("base64")
	case t.Kind() == reflect.Slice:
		return append(is("array"), jsonFacts(path+"[]", t.Elem(), "")...)
	case t.Kind() == reflect.Map:
		return append(is("object"), jsonFacts(path+".*", t.Elem(), "")...)
	}
	facts := is("object")
	for _, field := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous {
			facts = append(facts, jsonFacts(path+"."+name, field.Type, options)...)
		}
	}
	return facts
}

// reportTypes finds in the source the types that are a [report].
func reportTypes(t *testing.T) (names []string) {
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`(?m)^func \((?:\w+ )?\*?(\w+)\) lines\(\)`).FindAllSubmatch(source, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}
