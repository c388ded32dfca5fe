package quota

// Pools has a pool for each kind of answer, so that calls of one kind never wait for another's.
type Pools struct{ reads, queries, events, results *Pool }

// NewPools returns empty pools. MaxResult is the size of the largest result of a command.
func NewPools(maxResult int) Pools {
	return Pools{NewPool("reads", 0), NewPool("queries", 0), NewPool("watches", 0), NewPool("writes", maxResult)}
}

// Accounts is one caller's account in each of the [Pools].
type Accounts struct {
	Reads   *Account // Keys, leases and members.
	Queries *Account // The user's machine, which may be slow to answer.
	Events  *Account // The messages of watches.
	Results *Account // The results of the machine's commands, and of transactions.
}

// NewAccounts returns the accounts of a new caller.
func (p Pools) NewAccounts() Accounts {
	return Accounts{p.reads.NewAccount(), p.queries.NewAccount(), p.events.NewAccount(), p.results.NewAccount()}
}
