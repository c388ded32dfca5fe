package k8sstorage

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// notApplicable has the exported tests that are not for the etcd3 store.
var notApplicable = map[string]string{
	"RunTestOptionalWatchBookmarksWithCorrectResourceVersion": "it tests the bookmarks that the watch cache makes",
}

func TestTheSuiteHasEveryExportedTest(t *testing.T) {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "k8s.io/apiserver/pkg/storage/testing").Output()
	check(t, err)
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "*.go"))
	check(t, err)
	var want []string
	for _, file := range files {
		source, err := os.ReadFile(file)
		check(t, err)
		for _, match := range regexp.MustCompile(`(?m)^func (Run\w+)\(.*testing\.TB?,`).FindAllSubmatch(source, -1) {
			want = append(want, string(match[1]))
		}
	}
	got := slices.Collect(maps.Keys(notApplicable))
	for _, test := range suite {
		got = append(got, test.name)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the suite has %q\nKubernetes exports %q", got, want)
	}
	t.Logf("%d of the %d exported tests apply", len(suite), len(want))
}
