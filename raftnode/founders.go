package raftnode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/namelist"
	"github.com/quorate/quorate/membership"
)

// checkFoundersAsTyped refuses a list of founders that was evidently mistyped, since the node would
// wait for ever. It is only for a node that has no cluster yet: any other ignores the list, as does one
// with a ClusterID. Stored
// is the name that was last used with the directory.
func (s settings) checkFoundersAsTyped(stored string) error {
	claim, err := s.claim(stored)
	if err != nil || s.ClusterID != "" {
		return err
	}
	isOwn := func(text string) bool {
		name, err := membership.ParseName(text)
		return err == nil && name.Key() == claim.GetNameKey()
	}
	listed := slices.ContainsFunc(s.Founders, isOwn)
	var f configErrors
	for _, founder := range s.Founders {
		before, _, _ := strings.Cut(founder, "=") // As in etcd's NAME=URL.
		address, _ := hostport.Parse(founder)
		switch {
		case !listed && (isOwn(before) || strings.Contains(founder, ":") && slices.Contains(s.Seeds, address)):
			f.add("Founders", fmt.Errorf("%q has an address; list only the founders' names, and give their addresses as seeds", founder))
		case namelist.Evident(founder) && !namelist.Evident(claim.GetName()), !listed && slices.ContainsFunc(namelist.Parts(founder), isOwn):
			f.add("Founders", errors.New(namelist.Advice(founder)))
		}
	}
	return f.err()
}
