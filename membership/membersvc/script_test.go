package membersvc

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// TestScripts plays the stories in testdata. README.md there lists the commands.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		if filepath.Ext(path) != ".txt" {
			return
		}
		bubble.Run(t, func(t *testing.T) {
			s := &script{t: t}
			datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
				var out []string
				for line := range strings.Lines(d.FullCmd() + "\n" + d.Input) {
					words := strings.Fields(line)
					out = append(out, s.play(words[0], words[1:])...)
				}
				return strings.Join(out, "\n")
			})
		})
	})
}

type script struct {
	*cluster
	t        *testing.T
	requests int
}

func (s *script) play(command string, args []string) []string {
	switch command {
	case "found":
		s.cluster, s.requests = newCluster(s.t, args...), 0
	case "start":
		return s.start(args)
	case "wipe":
		s.wipe(args[0])
	case "twin":
		s.disks[args[0]] = s.blank(args[0])
	case "down", "up", "lagging":
		for _, name := range args {
			s.ail(s.seat(name), ailment{down: command == "down", lagging: command == "lagging"})
		}
	case "silent":
		s.ail(s.seat(args[0]), ailment{down: true, silence: s.duration(args[1])})
	case "elect":
		s.elect(s.seat(args[0]))
	case "policy":
		s.setPolicy(args)
	case "step":
		s.step()
		return s.taken()
	case "run":
		s.run()
		if steps := s.taken(); len(steps) > 0 {
			return steps
		}
		return []string{"nothing to do"}
	case "ops":
		return s.listOperations()
	case "roster":
		return s.listRoster()
	default:
		return s.request(command, args)
	}
	return nil
}

// seat reads a machine's name, a label such as b/2, or "nobody".
func (s *script) seat(word string) rsm.Seat {
	if _, number, ok := strings.Cut(word, "/"); ok {
		n, err := strconv.Atoi(number)
		s.must(err)
		return rsm.Seat(n)
	}
	if s.seatOf(word) == 0 && word != "nobody" {
		s.t.Fatalf("%s has no seat", word)
	}
	return s.seatOf(word)
}

func (s *script) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	s.must(err)
	return d
}

func (s *script) start(args []string) (out []string) {
	for _, arg := range args {
		name, zone, zoned := strings.Cut(arg, "@")
		if s.disks[name] == nil {
			s.wipe(name)
		}
		if zoned {
			s.disks[name].Zone = zone
		}
		if err := s.join(name); err != nil {
			out = append(out, name+" "+err.Error())
		} else {
			out = append(out, fmt.Sprintf("%s has seat %d", name, s.seatOf(name)))
		}
	}
	return out
}

func (s *script) setPolicy(args []string) {
	var p membership.Policy
	for _, arg := range args {
		switch key, value, _ := strings.Cut(arg, "="); key {
		case "open":
			p.Open = true
		case "voters":
			p.Voters = int(value[0] - '0')
		case "dead-after":
			p.DeadAfter = s.duration(value)
		case "remove-after":
			p.RemoveAfter = s.duration(value)
		default:
			s.t.Fatalf("no policy setting is named %q", key)
		}
	}
	s.must(s.SetPolicy(s.t.Context(), p))
}

func (s *script) request(command string, args []string) []string {
	ctx, key := s.t.Context(), fmt.Sprintf("op%d", s.requests+1)
	options := []membership.Option{membership.WithKey(key)}
	if command == "dry-run" {
		command, args, options = args[0], args[1:], append(options, membership.DryRun())
	}
	var op *membership.Operation
	var err error
	switch command {
	case "add":
		op, err = s.Add(ctx, args[0], options...)
	case "add-learner":
		op, err = s.Add(ctx, args[0], append(options, membership.AsLearner())...)
	case "remove":
		op, err = s.Remove(ctx, args[0], append(options, membership.WithReason(strings.Join(args[1:], " ")))...)
	case "promote":
		op, err = s.Promote(ctx, args[0], options...)
	case "demote":
		op, err = s.Demote(ctx, args[0], options...)
	case "replace":
		op, err = s.Replace(ctx, args[0], args[1], options...)
	case "set":
		voters, learners, _ := strings.Cut(strings.Join(args, " "), "+")
		op, err = s.Set(ctx, strings.Fields(voters), strings.Fields(learners), options...)
	case "cancel":
		op, err = s.Cancel(ctx, args[0])
	default:
		s.t.Fatalf("no command is named %q", command)
	}
	if err != nil {
		return []string{"refused: " + err.Error()}
	}
	if s.status(op).DryRun {
		return append(s.status(op).Effects, "it would be "+tellStatus(s.status(op)))
	}
	if op.Key == key {
		s.requests++
	}
	return []string{op.Key + " is " + string(s.status(op).State)}
}

func (s *script) listOperations() (out []string) {
	all, err := s.Operations(s.t.Context())
	s.must(err)
	for _, status := range all {
		if status.By == thePolicy.by {
			// The policy's keys are random.
			status.Key, status.SupersededBy = "the policy's "+strings.ReplaceAll(status.Request, `"`, ""), ""
		}
		out = append(out, status.Key+": "+tellStatus(status))
	}
	return out
}

func tellStatus(s membership.Status) string {
	switch {
	case s.State == membership.Running:
		return "waiting for " + s.WaitingFor
	case s.SupersededBy != "":
		return "superseded by " + s.SupersededBy
	}
	return string(s.State)
}

func (s *script) listRoster() []string {
	config := s.log.Configuration()
	out := "voters " + labels(s.state(), config.Voters)
	if config.Joint() {
		out += "; outgoing " + labels(s.state(), config.Outgoing)
	}
	if len(config.Learners) > 0 {
		out += "; learners " + labels(s.state(), config.Learners)
	}
	return []string{out}
}

// label names a seat, with its number if its member has two.
func label(s *state, id rsm.Seat) string {
	m, _ := s.seat(id)
	if m == nil || len(m.seats) > 1 {
		return fmt.Sprintf("%s/%d", s.nameOf(id), id)
	}
	return m.name
}

func labels(s *state, seats []rsm.Seat) string {
	var words []string
	for _, id := range seats {
		words = append(words, label(s, id))
	}
	return strings.Join(words, " ")
}

// tell puts one of the leader's commands in words.
func (c *cluster) tell(command []byte) string {
	var decoded wire.MembershipCommand
	if err := proto.Unmarshal(command, &decoded); err != nil {
		return err.Error()
	}
	if advice := decoded.GetAdvice(); advice != nil {
		return "policy: " + protocol.Describe(advice.GetRequest())
	}
	p := decodeStep(decoded.GetStep())
	var parts []string
	if p.changesVoters() {
		parts = append(parts, "enter joint")
	}
	if p.leave {
		parts = append(parts, "leave joint")
	}
	for i, seats := range [][]rsm.Seat{p.add, p.promote, p.demote, p.drop, p.prove} {
		if len(seats) > 0 {
			parts = append(parts, []string{"add learner ", "promote ", "demote ", "drop ", "confirm "}[i]+labels(c.state(), seats))
		}
	}
	return strings.Join(parts, ", ")
}
