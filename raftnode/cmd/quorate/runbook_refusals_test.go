//go:build unix

package main

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// refusals provokes each row of the section's table, in order.
func (r *runbook) refusals() {
	rows := r.section.rows[2:] // The first two are the table's header.
	row := func(words, errorName string) {
		r.t.Helper()
		if len(rows) == 0 || !strings.Contains(rows[0], words) || !strings.Contains(rows[0], errorName) {
			r.t.Fatalf("the next row should have %q and %q, and the remaining ones are %q", words, errorName, rows)
		}
		rows = rows[1:]
	}
	r.takeBackup()
	good, target := r.path("prod.backup"), r.path("target")
	backup := readFile(r.t, good)
	restore := func(file string, flags ...string) []string {
		return slices.Concat([]string{"restore", file, "--dir", target, "--name", "n1", "--same-cluster"}, flags)
	}
	refusedBackup := func(content, reason string) {
		r.t.Helper()
		must(r.t, os.WriteFile(r.path("bad"), []byte(content), 0o600))
		r.wantRefused(target, reason, restore(r.path("bad"))...)
		r.wantRefused(target, reason, "inspect", r.path("bad"))
	}
	altered := func(offset int) string {
		data := []byte(backup)
		data[offset] ^= 0x40
		return string(data)
	}

	row("truncated or altered, or a file that is not a backup", "ErrDamaged")
	refusedBackup(backup[:len(backup)-1], "cut off")
	refusedBackup(altered(strings.Index(backup, "hello")), "damaged")
	refusedBackup("some other file, which is long enough", "not a quorate backup")

	row("a newer format", "ErrNewerFormat")
	refusedBackup(altered(len("quorate backup\n")), "use the release that wrote it")

	row("of another cluster", "ErrForeignBackup")
	r.wantRefused(target, `not to "other"`, restore(good, "--cluster", "other")...)
	otherID := uuid.NewString()
	r.wantRefused(target, "not to "+otherID, restore(good, "--cluster-id", otherID)...)

	row("holds anything but `lost+found`", "ErrDirNotEmpty")
	r.types("mkdir -p target/lost+found; echo text >target/notes")
	r.wantRefused(target, "not empty", restore(good)...)
	r.types("rm target/notes")
	r.ok(restore(good)...)
	r.wantRefused(target, "holds a node's data", restore(good)...)

	row("a node is running", "ErrDirInUse")
	r.run("recover", "--dir", r.path("n1"), "--yes").exits(exitFailed, "in use", "stop that node").prints("")
	r.run("inspect", "--dir", r.path("n1")).exits(exitFailed, "in use").prints("")
	r.run("restore", good, "--dir", r.path("n1"), "--name", "n1", "--same-cluster").exits(exitFailed, "in use").prints("")

	row("a recovery of a damaged directory, unless it is a [salvage]", "ErrDamaged")
	file, damaged := r.damageTheOnlyCopy(), r.path("n1")
	r.wantRefused(damaged, file, "inspect", "--dir", damaged)
	r.wantRefused(damaged, file, "recover", "--dir", damaged, "--yes").says("restore a backup", "--salvage")
	r.types("rm n1/current/state/*.sst")
	r.wantRefused(damaged, "damaged", "recover", "--dir", damaged, "--salvage", "--yes")

	row("missing, or never received the state", "")
	r.wantRefused(r.path("n2"), r.path("n2"), "recover", "--dir", r.path("n2"), "--yes")
	r.types("start 2; quorate status --seeds 127.0.0.1:7402; stop 2")
	r.wantRefused(r.path("n2"), "never received", "recover", "--dir", r.path("n2"), "--yes")

	if len(rows) > 0 {
		r.t.Errorf("these rows have no test: %q", rows)
	}
}

// wantRefused requires that a command fails with a reason, and changes no file in a directory.
func (r *runbook) wantRefused(dir, reason string, args ...string) *invocation {
	r.t.Helper()
	before := r.filesIn(dir)
	refused := r.run(args...).exits(exitFailed, reason).prints("")
	if after := r.filesIn(dir); !maps.Equal(before, after) {
		r.t.Fatalf("%q was refused, but changed the files %q, which are now %q", args, slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
	return refused
}

// filesIn returns the content of each file under a directory, by path. The directory need not exist.
func (r *runbook) filesIn(dir string) map[string]string {
	files := map[string]string{}
	if !exists(dir) {
		return files
	}
	must(r.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = readFile(r.t, path)
		}
		return err
	}))
	return files
}
