package rsm

import "iter"

// Reader is an ordered key-value store as of one moment.
type Reader interface {
	// Get returns a value that the caller may keep. It does not keep key.
	Get(key []byte) (value []byte, found bool, err error)
	// Scan visits the keys in [lower, upper) in order, until visit returns
	// false. Its arguments are valid only during the call.
	Scan(lower, upper []byte, visit func(key, value []byte) bool) error
	// ScanBack is Scan in reverse order.
	ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error
}

// View reads one service's key space. It is for one goroutine, and only for
// the length of the call that it was passed to.
//
// A View's reads return no error. A read that meets a storage error finds nothing, and the code
// that created the View then discards the service's answer: see [View.Err].
type View struct {
	source  *source
	service ServiceID
}

// source is what the Views of one call share.
type source struct {
	reader Reader
	now    Time
	err    error
}

// NewView returns a service's view of r. Now is the cluster time of the last entry applied
// to r.
func NewView(r Reader, service ServiceID, now Time) *View {
	return &View{source: &source{reader: r, now: now}, service: service}
}

// Service returns the service whose keys v shows.
func (v *View) Service() ServiceID { return v.service }

// Now returns the cluster time: in a [Tx] that of the command's entry, otherwise that of
// the last entry applied.
func (v *View) Now() Time { return v.source.now }

// Err returns the first storage error that occurred in v.
func (v *View) Err() error { return v.source.err }

// Fail records err as a storage error, unless v already has one. A service calls it when it
// finds a damaged record. A nil err is ignored.
func (v *View) Fail(err error) {
	if v.source.err == nil {
		v.source.err = err
	}
}

// Of returns another service's view of the same moment.
func (v *View) Of(service ServiceID) *View { return &View{source: v.source, service: service} }

// Get returns the value of key, which the caller may keep but not change.
func (v *View) Get(key []byte) (value []byte, found bool) {
	value, found, err := v.source.reader.Get(StoredKey(v.service, key))
	v.Fail(err)
	return value, found
}

// Range yields the keys in [lower, upper) in order. A nil upper means no bound. The slices
// are valid only until the next iteration. In a [Tx], the loop may write, and does not see
// those writes.
func (v *View) Range(lower, upper []byte) iter.Seq2[[]byte, []byte] {
	return v.scan(Reader.Scan, lower, upper)
}

// Backward is Range in reverse order.
func (v *View) Backward(lower, upper []byte) iter.Seq2[[]byte, []byte] {
	return v.scan(Reader.ScanBack, lower, upper)
}

type scanMethod func(r Reader, lower, upper []byte, visit func(key, value []byte) bool) error

func (v *View) scan(scan scanMethod, lower, upper []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		end := []byte{byte(v.service) + 1}
		if upper != nil {
			end = StoredKey(v.service, upper)
		}
		start := StoredKey(v.service, lower)
		if string(start) >= string(end) {
			return
		}
		v.Fail(scan(v.source.reader, start, end, func(key, value []byte) bool {
			return yield(key[1:], value)
		}))
	}
}

// Prefix is Range over the keys that start with prefix.
func (v *View) Prefix(prefix []byte) iter.Seq2[[]byte, []byte] {
	return v.Range(prefix, PrefixEnd(prefix))
}

// PrefixEnd returns the least key above all that start with prefix, or nil if
// there is none.
func PrefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(prefix[:i:i], prefix[i]+1)
		}
	}
	return nil
}

// StoredKey returns the key in the state under which a service's key is stored.
func StoredKey(service ServiceID, key []byte) []byte {
	return append(append(make([]byte, 0, 1+len(key)), byte(service)), key...)
}
