package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/internal/namelist"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// Almost any text is a valid name, and the cluster waits for ever for a newcomer whose name was
// mistyped. So a name that looks like an address or a list is checked against the roster. One that
// the cluster knows is always accepted.

// checkNewcomer checks the one name that add or replace is given.
func (a *app) checkNewcomer(ctx context.Context, m *membership.Manager, name string) error {
	return a.checkNames(ctx, m, []string{name}, func(string, func(string) bool) bool { return checkLiteral(name) != nil })
}

// checkList checks a list of names. A newcomer's name may have spaces only if the list has commas
// too, and no word of that name is a member's.
func (a *app) checkList(ctx context.Context, m *membership.Manager, names []string) error {
	if len(names) == 1 && strings.Trim(names[0], "0123456789") == "" {
		roster, err := m.List(ctx)
		if err == nil && !isKnown(roster, names[0]) {
			err = usagef("%q would be a name, and no member has it; list the names, or give a number of voters to \"quorate policy --voters\"", names[0])
		}
		return err
	}
	return a.checkNames(ctx, m, names, func(name string, known func(string) bool) bool {
		return len(names) == 1 || namelist.Evident(name) || slices.ContainsFunc(namelist.Parts(name), known)
	})
}

// checkNames refuses an unknown name that is an address, or that looks like a list and is mistyped.
// It warns of any other that looks like a list.
func (a *app) checkNames(ctx context.Context, m *membership.Manager, names []string, mistyped func(name string, known func(string) bool) bool) error {
	doubtful := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isAddress(name) && namelist.Parts(name) == nil })
	if len(doubtful) == 0 {
		return nil
	}
	roster, err := m.List(ctx)
	if err != nil {
		return err
	}
	known := func(name string) bool { return isKnown(roster, name) }
	for _, name := range doubtful {
		switch {
		case known(name):
		case isAddress(name):
			return usagef("%q is an address, and operations take names: give the node's --name; it finds the cluster through its own --seeds", name)
		case mistyped(name, known):
			return usagef("%s\nno member has that name; if a newcomer has, give it to \"quorate add\" first", namelist.Advice(name))
		default:
			a.tell(fmt.Sprintf("quorate: %q is taken as the name of one member", name))
		}
	}
	return nil
}

// checkFounders refuses a first start with a founder such as "b c", which [raftnode.Start] accepts
// because a program's list is not typed. Such a name passes if the node's own is like it, or if the
// seeds confirm the number of founders.
func checkFounders(config raftnode.Config) error {
	entries, _ := os.ReadDir(config.Dir)
	counted := len(config.Seeds) == len(config.Founders) && slices.Contains(config.Seeds, cmp.Or(config.Advertise, config.Listen))
	if len(entries) > 0 || config.ClusterID != "" || counted || namelist.Parts(config.Name) != nil {
		return nil
	}
	for _, name := range config.Founders {
		if namelist.Parts(name) != nil && !namelist.Evident(name) && !isAddress(name) && !strings.Contains(name, "=") { // Start explains those.
			return usagef("--founders: %s\nif it is one name, give one seed for each founder, this node included", namelist.Advice(name))
		}
	}
	return nil
}

// isKnown reports whether typed names a member, or a newcomer that has been asked for.
func isKnown(roster membership.Roster, typed string) bool {
	name, _ := membership.ParseName(typed)
	id, _ := membership.ParseID(typed)
	same := func(text string) bool {
		other, err := membership.ParseName(text)
		return err == nil && other.Key() == name.Key()
	}
	return slices.ContainsFunc(roster.Members, func(m membership.Member) bool { return m.ID == id || same(m.Name) }) ||
		slices.ContainsFunc(roster.Goal, func(t membership.Target) bool { return same(t.Name) })
}

// isAddress reports whether text is clearly a URL or a HOST:PORT. A name such as "db:2" is
// not.
func isAddress(text string) bool {
	host, port, _ := net.SplitHostPort(strings.TrimSpace(text))
	number, err := strconv.ParseUint(port, 10, 16)
	return strings.Contains(text, "://") || err == nil && (number >= 1024 || net.ParseIP(host) != nil)
}
