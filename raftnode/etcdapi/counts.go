package etcdapi

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// maxCachedCounts is how many listings one connection can page through at once with the cache's help.
const maxCachedCounts = 32

// countCache remembers how many keys were left when a listing reached its limit. The answer to a range has the
// count of all its keys, so without it a caller that pages through n keys would have them read n² times.
type countCache struct {
	mu     sync.Mutex
	counts []cachedCount // Oldest first.
}

type cachedCount struct {
	keys     *wire.KVRange
	revision uint64
	count    int64
}

// put remembers the count of the keys that op would read.
func (c *countCache) put(op *wire.KVOp, count int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.counts) == maxCachedCounts {
		c.counts = slices.Delete(c.counts, 0, 1)
	}
	c.counts = append(c.counts, cachedCount{op.GetKeys(), op.GetRevision(), count})
}

// take returns and forgets the count for op, or reports that it is missing.
func (c *countCache) take(op *wire.KVOp) (count int64, missing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.counts, func(e cachedCount) bool { return e.revision == op.GetRevision() && proto.Equal(e.keys, op.GetKeys()) })
	if i < 0 {
		return 0, true
	}
	count = c.counts[i].count
	c.counts = slices.Delete(c.counts, i, i+1)
	return count, false
}
