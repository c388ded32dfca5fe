package membership

// Option adjusts a request for an operation.
type Option func(*options)

type options struct {
	key, reason     string
	learner, dryRun bool
}

// WithKey names the operation, in up to 256 bytes of text. Repeating the
// request under that key returns the same operation and changes nothing, even
// after a later operation has reversed it. Another request under it fails with
// [ErrKeyReused]. A key is kept while its operation runs or is among the latest
// 10,000 to have ended.
//
// Without a key, or with an empty one, the Manager makes one up.
func WithKey(key string) Option { return func(o *options) { o.key = key } }

// WithReason records why, in up to 1 KiB of text. A member that the operation
// removes is told, however much later it returns.
func WithReason(reason string) Option { return func(o *options) { o.reason = reason } }

// AsLearner makes [Manager.Add] ask for a learner. Other requests refuse it.
func AsLearner() Option { return func(o *options) { o.learner = true } }

// DryRun changes nothing. The request is refused as it would be, or else the
// operation's [Status] says what it would do and first wait for.
func DryRun() Option { return func(o *options) { o.dryRun = true } }

// ReadOption adjusts a read.
type ReadOption func(*readOptions)

type readOptions struct{ stale, serversOnly bool }

func readOptionsOf(options []ReadOption) (o readOptions) {
	for _, option := range options {
		option(&o)
	}
	return o
}

// Stale answers from what one node has applied, which needs no leader and may
// be out of date. Other reads see every change that was acknowledged before.
func Stale() ReadOption { return func(o *readOptions) { o.stale = true } }

// ServersOnly leaves the observers out of [Manager.List] and [Manager.Watch], which
// then cost the same however many there are.
func ServersOnly() ReadOption { return func(o *readOptions) { o.serversOnly = true } }
