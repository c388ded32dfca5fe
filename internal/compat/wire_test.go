package compat

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "github.com/quorate/quorate/internal/wire/rpc" // It registers the services, and with them every message.
)

// Releases meet in a rolling upgrade, and a program that was built with an old client
// must go on working with new servers.
func TestTheProtocolKeepsItsPromise(t *testing.T) {
	var facts []string
	protoregistry.GlobalFiles.RangeFilesByPackage("quorate", func(file protoreflect.FileDescriptor) bool {
		facts = append(facts, declared(file)...)
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				m := methods.Get(j)
				facts = append(facts, fmt.Sprintf("%s: takes %s (stream %t), gives %s (stream %t)",
					m.FullName(), m.Input().Name(), m.IsStreamingClient(), m.Output().Name(), m.IsStreamingServer()))
			}
		}
		return true
	})
	Check(t, "testdata/protocol.txt", facts)
}

// scope is a file or a message.
type scope interface {
	Enums() protoreflect.EnumDescriptors
	Messages() protoreflect.MessageDescriptors
}

func declared(in scope) (facts []string) {
	for i := range in.Enums().Len() {
		values := in.Enums().Get(i).Values()
		for j := range values.Len() {
			facts = append(facts, fmt.Sprintf("%s = %d", values.Get(j).FullName(), values.Get(j).Number()))
		}
	}
	for i := range in.Messages().Len() {
		message := in.Messages().Get(i)
		facts = append(facts, declared(message)...)
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			kind := field.Kind().String()
			if field.Message() != nil {
				kind = string(field.Message().Name())
			}
			facts = append(facts, fmt.Sprintf("%s = %d, %s %s", field.FullName(), field.Number(), field.Cardinality(), kind))
		}
	}
	return facts
}
