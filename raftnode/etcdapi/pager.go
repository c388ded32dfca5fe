package etcdapi

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// An import aims at pages of wantedPageBytes, and asks again for fewer keys if one is over maxPageBytes.
	wantedPageBytes = 4 << 20
	maxPageBytes    = 32 << 20

	firstPageKeys = 16
	maxPageKeys   = 4096
)

// pager decides the requests with which an import reads all keys.
//
// For each request etcd walks its index to the end of the range, whatever the limit. With ranges that all ran to the
// last key, the work would be quadratic. So a range ends where the keys stop sharing a prefix with the last page.
type pager struct {
	start []byte
	limit int64
	// The range ends with the keys that share the first depth bytes of start. When it is used up, depth falls by step.
	depth, step int
	done        bool
}

func newPager() *pager { return &pager{start: []byte{0}, limit: firstPageKeys} }

// end returns nil for a range with no end.
func (p *pager) end() []byte { return rsm.PrefixEnd(p.start[:p.depth]) }

func (p *pager) request(revision int64) *pb.RangeRequest {
	r := &pb.RangeRequest{Key: p.start, RangeEnd: p.end(), Limit: p.limit, Revision: revision}
	if r.RangeEnd == nil {
		r.RangeEnd = []byte{0}
	}
	return r
}

// shrink lowers the limit after a page that was too large, and reports whether it could.
func (p *pager) shrink() bool {
	could := p.limit > 1
	p.limit = max(p.limit/8, 1)
	return could
}

// advance moves past the answer to the last request.
func (p *pager) advance(page *pb.RangeResponse) {
	kvs := page.GetKvs()
	if len(kvs) > 0 {
		p.limit = max(min(int64(len(kvs))*wantedPageBytes/int64(proto.Size(page)), 2*p.limit, maxPageKeys), 1)
	}
	if !page.GetMore() {
		p.start = p.end()
		p.depth, p.step, p.done = max(min(p.depth, len(p.start))-p.step, 0), 2*p.step, p.start == nil
		return
	}
	first, last := kvs[0].GetKey(), kvs[len(kvs)-1].GetKey()
	p.start, p.depth, p.step = slices.Concat(last, []byte{0}), 0, 1
	for p.depth < min(len(first), len(last)) && first[p.depth] == last[p.depth] {
		p.depth++
	}
}
