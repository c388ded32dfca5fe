package etcdapi

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/membership"
)

// URLTag is the key, in the node's Config.Tags, of the URL at which etcd's clients reach it, such as
// "https://a.example.com:2379". etcd's member list gives that URL, and clients that discover their endpoints
// rely on it. A member without the tag is listed with no client URL.
const URLTag = "quorate/etcd"

// clusterService is etcd's Cluster service. Its calls that change the members are in [refusals].
type clusterService struct {
	pb.UnimplementedClusterServer
	*server
}

func (s clusterService) MemberList(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	options := []membership.ReadOption{membership.ServersOnly()}
	if !r.GetLinearizable() {
		options = append(options, membership.Stale())
	}
	roster, err := clientOf(ctx).members().List(ctx, options...)
	if err != nil {
		return nil, err
	}
	response := &pb.MemberListResponse{Header: s.header(0)} // As in etcd, it has no revision.
	for _, m := range roster.Members {
		response.Members = append(response.Members, etcdMember(m, s.front.TLS))
	}
	slices.SortFunc(response.Members, func(a, b *pb.Member) int { return cmp.Compare(a.GetID(), b.GetID()) })
	return response, nil
}

func etcdMember(m membership.Member, tls bool) *pb.Member {
	peer := url.URL{Scheme: "http", Host: m.Address}
	if tls {
		peer.Scheme = "https"
	}
	member := &pb.Member{ID: etcdID(m.ID), Name: m.Name, PeerURLs: []string{peer.String()}, IsLearner: m.Role == membership.Learner}
	if client := m.Tags[URLTag]; client != "" {
		member.ClientURLs = []string{client}
	}
	return member
}
