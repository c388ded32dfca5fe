package raftnodetest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/quorate/quorate/internal/rsm"
)

// neverStored are the files and messages that are only sent over the network, or are stored only as
// a command's result, which is returned without being decoded.
var neverStored = strings.Fields(`
	quorate/peer.proto quorate/client.proto quorate/rpc.proto BackupRequest Server
	KVQuery KVPage KVWatch KVEvents KVEvent KVEntry KVResult KVOutcome KVHistory LeaseResult LeaseQuery
	MembershipQuery MembershipRefs MembershipSafety MembershipStatus MembershipStatuses MembershipRoster MembershipMember
	MembershipTarget MembershipWatch MembershipPosition MembershipEvents MembershipEvent
	ObserverAdmission ObserverRenewal ObserverCall`)

// unheld are the stored fields that the scenario in released_story_test.go never sets, with their
// numbers.
var unheld = map[protoreflect.FullName]protoreflect.FieldNumber{
	// They stay zero for the first hour of a cluster.
	"quorate.Cursor.first_key": 3, "quorate.Cursor.key_floor": 5,
	// It takes that hour, or 64 MiB of results.
	"quorate.Cursor.dropped_result": 8,
	// A lease with a record of its own has an alias only if it was imported, and an owner only if it was
	// granted below protocol 2.
	"quorate.LeaseRecord.owned": 4, "quorate.LeaseRecord.aliased": 5,
	// It takes an entry that writes 16 MiB.
	"quorate.Cursor.ahead": 6,
	// It takes a transaction that returns 3 MiB.
	"quorate.KVTxn.large_answer": 5,
	// It is set only between two steps of trimming.
	"quorate.KVTrimming.unerased_bytes": 5,
	// They are set only while a seat is being removed.
	"quorate.MembershipSeatRecord.outgoing": 8, "quorate.MembershipSeatRecord.abandoned": 11,
}

func TestEveryKindOfRecordAndCommandIsInSomeRelease(t *testing.T) {
	defer failIfUnsure(t)
	held := kinds{}
	for _, release := range releases(t) {
		held.everything(release.files)
	}
	for _, kind := range slices.Concat(declaredServices(), declaredPrefixes(t), declaredFields()) {
		if !held[kind] && unheld[protoreflect.FullName(kind)] == 0 {
			t.Errorf("no release's data holds %s; see Stored data in CONTRIBUTING.md", kind)
		}
	}
	for name, number := range unheld {
		if field, ok := sure(protoregistry.GlobalFiles.FindDescriptorByName(name)).(protoreflect.FieldDescriptor); !ok || field.Number() != number {
			t.Errorf("%s is no longer field %d", name, number)
		}
	}
}

func declaredServices() (all []string) {
	for id := range rsm.ServiceID(math.MaxUint8) {
		if name := id.String(); !strings.HasPrefix(name, "service ") {
			all = append(all, name+" command", name+" record")
		}
	}
	return all
}

// declaredPrefixes finds the first bytes of the services' keys in their source,
// where each is a constant of one letter.
func declaredPrefixes(t *testing.T) (all []string) {
	named, letter := regexp.MustCompile(`(Space|Prefix|Key)$`), regexp.MustCompile(`^["'].["']$`)
	for dir, service := range map[string]rsm.ServiceID{
		"internal/rsm": rsm.Core, "raftnode/internal/apply": rsm.Core, "raftnode/internal/versions": rsm.Core,
		"membership/membersvc": rsm.Membership, "lease/leasesvc": rsm.Leases, "lease/kv/kvsvc": rsm.KV, "raftnode/internal/recorder": rsm.MachineHistory,
	} {
		for _, path := range sure(filepath.Glob(filepath.Join("..", "..", dir, "*.go"))) {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			for node := range ast.Preorder(sure(parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution))) {
				if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 && named.MatchString(spec.Names[0].Name) {
					if literal, ok := spec.Values[0].(*ast.BasicLit); ok && letter.MatchString(literal.Value) {
						all = append(all, service.String()+" "+literal.Value[1:2])
					}
				}
			}
		}
	}
	for kind := range recordMessages {
		if !slices.Contains(all, kind) {
			t.Errorf("the source has no constant for the records %q, so others may be missed too", kind)
		}
	}
	return all
}

func declaredFields() (all []string) {
	var add func(protoreflect.MessageDescriptors)
	add = func(messages protoreflect.MessageDescriptors) {
		for i := range messages.Len() {
			message := messages.Get(i)
			if slices.Contains(neverStored, string(message.Name())) {
				continue
			}
			all = append(all, string(message.FullName()))
			add(message.Messages())
			for j := range message.Fields().Len() {
				field := message.Fields().Get(j)
				all = append(all, string(field.FullName()))
				for n := 1; field.Enum() != nil && n < field.Enum().Values().Len(); n++ {
					all = append(all, string(field.Enum().Values().Get(n).FullName()))
				}
			}
		}
	}
	protoregistry.GlobalFiles.RangeFilesByPackage("quorate", func(file protoreflect.FileDescriptor) bool {
		if !slices.Contains(neverStored, file.Path()) {
			add(file.Messages())
		}
		return true
	})
	return all
}
