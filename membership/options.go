package membership

// Option adjusts a request for an operation.
type Option func(*options)

type options struct {
	key, reason     string
	learner, dryRun bool
}

// WithKey names the operation, in up to 256 bytes of text. Repeating the
// request under that key returns the same operation and changes nothing, even
// after a later operation has reversed it. A different request with the key fails with
// [ErrKeyReused]. A key is kept while its operation runs or is among the latest
// 10,000 to have ended.
//
// Without a key, or with an empty one, the Manager generates one.
func WithKey(key string) Option { return func(o *options) { o.key = key } }

// WithReason records the reason for the operation, in up to 1 KiB of text. A member
// that the operation removes is told the reason, however long it has been down.
func WithReason(reason string) Option { return func(o *options) { o.reason = reason } }

// AsLearner makes [Manager.Add] ask for a learner. Other requests refuse it.
func AsLearner() Option { return func(o *options) { o.learner = true } }

// DryRun checks a request without changing anything. A request that would be refused
// gets the same error. Otherwise the operation's [Status] says what it would do, and
// what it would wait for first.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// ReadOption adjusts a read.
type ReadOption func(*readOptions)

type readOptions struct{ stale, serversOnly bool }

func collect[T any, O ~func(*T)](options []O) (o T) {
	for _, option := range options {
		option(&o)
	}
	return o
}

// Stale answers from what one node has applied, which needs no leader and may
// be out of date. Other reads see every change that was acknowledged before
// the call.
func Stale() ReadOption { return func(o *readOptions) { o.stale = true } }

// ServersOnly leaves the observers out of [Manager.List] and [Manager.Watch], so
// that their cost does not depend on the number of observers.
func ServersOnly() ReadOption { return func(o *readOptions) { o.serversOnly = true } }
