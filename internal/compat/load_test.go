//go:build !race

package compat

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	module = "github.com/quorate/quorate"
	root   = "../.."
)

// publicPackages returns the types of every package that a program can import, as
// the compiler has left them in the build cache.
func publicPackages(t *testing.T) (public []*types.Package) {
	// "go test" reuses a result unless the test itself looked at what has changed.
	err := filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	var paths []string
	for _, path := range goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...") {
		if !strings.Contains(path, "/internal/") && !strings.Contains(path, "/examples/") {
			paths = append(paths, path)
		}
	}
	compiled := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...) {
		path, file, _ := strings.Cut(line, " ")
		compiled[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range paths {
		pkg, err := loader.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		public = append(public, pkg)
	}
	return public
}

func goList(t *testing.T, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return parse(string(out))
}
