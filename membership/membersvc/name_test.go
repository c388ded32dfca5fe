package membersvc

import (
	"errors"
	"strings"
	"testing"

	"github.com/quorate/quorate/membership"
)

// spellings holds, in each row, the spellings of a different name.
var spellings = [][]string{
	{"WIN-APP02", "win-app02", " Win-App02.\n", "ＷＩＮ－ＡＰＰ０２．"},
	{"rack 7 left", "RACK 7 LEFT", "rack\u00a07 left"},
	{"db_1", "DB_1"},
	{"Straße", "STRASSE", "strasse", "STRAẞE"},
	{"caf\u00e9", "cafe\u0301", "CAF\u00c9"},
	{"cafe"},
	{"ΟΔΟΣ", "οδος", "οδοσ"},
	// Folding knows no locale, so the Turkish letters are names of their own.
	{"ISI", "isi"},
	{"ısı"},
	{"İSİ", "i\u0307si\u0307"},
	{"<b>\"x\"\\"},
}

func TestSpellingsOfOneNameAreOneMember(t *testing.T) {
	c := newCluster(t, "founder")
	for i, row := range spellings {
		c.started(c.Add(t.Context(), row[len(row)-1], membership.AsLearner()))
		c.must(c.join(row[0]))
		c.run()
		for _, spelling := range row {
			if op := c.started(c.Add(t.Context(), spelling, membership.AsLearner())); c.status(op).State != membership.Done {
				t.Errorf("%q is not taken for %q", spelling, row[0])
			}
		}
		if got := c.member(row[0]); got.Name != row[0] || len(c.roster().Servers()) != i+2 {
			t.Fatalf("%q is listed as %q, among %d", row[0], got.Name, len(c.roster().Servers()))
		}
	}
	for i, row := range spellings {
		c.started(c.Remove(t.Context(), row[len(row)-1]))
		c.run()
		if c.seatOf(row[0]) != 0 || len(c.roster().Servers()) != len(spellings)-i {
			t.Fatalf("removing %q left %v", row[0], c.roster().Servers())
		}
	}
}

func FuzzParseName(f *testing.F) {
	for _, row := range spellings {
		for _, spelling := range row {
			f.Add(spelling)
		}
	}
	f.Add(strings.Repeat("\ufdfa", 84))
	f.Add("\u00a8a..")
	f.Fuzz(func(t *testing.T, text string) {
		name, err := membership.ParseName(text)
		if err != nil {
			if !errors.Is(err, membership.ErrBadName) {
				t.Fatal(err)
			}
			return
		}
		if again, err := membership.ParseName(name.String()); err != nil || again != name {
			t.Fatalf("%+q reads as %+q, and that as %+q, %v", text, name, again, err)
		}
		if err := checkName(name.String(), name.Key()); err != nil {
			t.Fatalf("the cluster would refuse %+q: %v", text, err)
		}
		if _, err := membership.ParseID(name.String()); err == nil {
			t.Fatalf("%+q is both a name and a UUID", text)
		}
	})
}

const someID = "4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24"
