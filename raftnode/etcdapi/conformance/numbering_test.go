package conformance

import (
	"iter"
	"math/rand/v2"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// numbering relates etcd's revisions and lease IDs to ours. Requests are generated, and answers compared,
// in etcd's numbers.
type numbering struct {
	// revisions has ours at the index of each of etcd's, whose first is 1.
	revisions []int64
	// compacted is the revision of the last compaction.
	compacted int64
	// leases has ours for each ID that etcd chose. An ID that the caller chose is the same on both.
	leases map[int64]int64
}

func (n *numbering) latest() int64 { return int64(len(n.revisions) - 1) }

// unknown replaces a number of ours that stands for none of etcd's.
const unknown = -404

// toOurs returns a request in our numbers. Where several of our revisions must mean the same, it takes one at
// random, and reports whether any that it took is between two changes.
func (n *numbering) toOurs(request proto.Message, random *rand.Rand) (ours proto.Message, between bool) {
	ours = proto.Clone(request)
	rewriteNumbers(ours.ProtoReflect(), func(field protoreflect.FieldDescriptor, number int64) int64 {
		if isLease(field) {
			if id, ok := n.leases[number]; ok {
				return id
			}
			return number
		}
		if number <= 0 {
			return number
		} else if number > n.latest() {
			return n.revisions[n.latest()] + number - n.latest()
		}
		exact := n.revisions[number]
		low, high := exact, exact
		switch field.FullName() {
		case "etcdserverpb.RangeRequest.revision", "etcdserverpb.RangeRequest.max_mod_revision", "etcdserverpb.RangeRequest.max_create_revision":
			if high = n.revisions[min(number+1, n.latest())]; number < n.latest() {
				high--
			}
			if number == 1 && n.compacted == 0 {
				low = 1
			}
		case "etcdserverpb.WatchCreateRequest.start_revision", "etcdserverpb.RangeRequest.min_mod_revision", "etcdserverpb.RangeRequest.min_create_revision":
			if number != n.compacted {
				low = n.revisions[number-1] + 1
			}
		}
		taken := []int64{low, high, low + random.Int64N(high-low+1)}[random.IntN(3)]
		between = between || taken != exact
		return taken
	})
	return ours, between
}

// toEtcds rewrites one of our answers in etcd's numbers.
func (n *numbering) toEtcds(answer proto.Message) {
	rewriteNumbers(answer.ProtoReflect(), func(field protoreflect.FieldDescriptor, number int64) int64 {
		if isLease(field) {
			for etcds, ours := range n.leases {
				if ours == number {
					return etcds
				}
			}
			return number
		}
		if i, found := slices.BinarySearch(n.revisions, number); found {
			return int64(i)
		}
		return unknown
	})
}

func isLease(field protoreflect.FieldDescriptor) bool {
	return field.Name() == "lease" || field.Name() == "ID"
}

// rewriteNumbers replaces each revision and lease ID that is set in a message, at any depth.
func rewriteNumbers(m protoreflect.Message, rewrite func(field protoreflect.FieldDescriptor, number int64) int64) {
	eachMessage(m, func(m protoreflect.Message) {
		for field := range setFields(m) {
			if field.Kind() == protoreflect.Int64Kind && (isLease(field) || strings.HasSuffix(string(field.Name()), "revision")) {
				m.Set(field, protoreflect.ValueOfInt64(rewrite(field, m.Get(field).Int())))
			}
		}
	})
}

// setFields is like Range, in a fixed order.
func setFields(m protoreflect.Message) iter.Seq[protoreflect.FieldDescriptor] {
	return func(yield func(protoreflect.FieldDescriptor) bool) {
		fields := m.Descriptor().Fields()
		for i := range fields.Len() {
			if m.Has(fields.Get(i)) && !yield(fields.Get(i)) {
				return
			}
		}
	}
}

// eachMessage visits a message and all those within it.
func eachMessage(m protoreflect.Message, visit func(protoreflect.Message)) {
	visit(m)
	for field := range setFields(m) {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range m.Get(field).List().Len() {
				eachMessage(m.Get(field).List().Get(i).Message(), visit)
			}
		default:
			eachMessage(m.Get(field).Message(), visit)
		}
	}
}

// within returns the messages of one type in a message, at any depth.
func within[M proto.Message](outer proto.Message) (found []M) {
	eachMessage(outer.ProtoReflect(), func(m protoreflect.Message) {
		if inner, ok := m.Interface().(M); ok {
			found = append(found, inner)
		}
	})
	return found
}
