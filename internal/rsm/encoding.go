package rsm

import "google.golang.org/protobuf/proto"

// Encode marshals m, and panics if that fails. It is for messages with no string field, since only
// invalid UTF-8 in such a field can make marshaling fail.
func Encode(m proto.Message) []byte {
	encoded, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return encoded
}

// Decode merges an encoded request into a message, so that a caller can reuse the message's lists.
// The argument what names the request in an error, as in "kv command".
//
// It fails on a field that this build does not know. A replica that skipped such a field
// would apply the command differently from a newer one.
func Decode(body []byte, what string, into proto.Message) error {
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, into); err != nil {
		return Errorf(ErrInvalid, "a %s of %d bytes does not decode: %w", what, len(body), err)
	}
	if len(into.ProtoReflect().GetUnknown()) > 0 {
		return UnknownForm(what)
	}
	return nil
}

// UnknownForm returns the error for a request with a kind or a field that this build does not know.
func UnknownForm(what string) error {
	return Errorf(ErrInvalid, "a %s has a kind or a field that this build does not know: upgrade this node", what)
}
