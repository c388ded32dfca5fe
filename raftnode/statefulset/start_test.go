package statefulset_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/statefulset"
)

func TestStartNamesWhatIsWrongAndMakesNoDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	t.Setenv("KUBECONFIG", filepath.Join(dir, "missing"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for _, c := range []struct {
		set    string
		config raftnode.Config
		want   string
	}{
		{"sts/q", raftnode.Config{Name: "q-0"}, "give the set's name alone"},
		{"../q", raftnode.Config{Name: "../q-0"}, "cannot be a name"},
		{"q", raftnode.Config{Name: "q-a"}, `this node is named "q-a"`},
		{"q", raftnode.Config{Name: "q-0", Founders: []string{"q-0"}}, "Founders: leave them out"},
		{" Q ", raftnode.Config{Name: "q-0"}, "set KUBECONFIG"},
	} {
		c.config.Dir = dir
		if _, err := statefulset.Start(t.Context(), c.set, c.config); !errors.Is(err, raftnode.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("the error is %v, want one that says %q", err, c.want)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the directory was made")
	}
}

func TestOtherPackagesLinkNothingOfKubernetes(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "..", "../admin", "../client", "../raftnodetest").Output()
	if err != nil || strings.Contains(string(out), "k8s.io/") {
		t.Errorf("their dependencies are %s: %v", out, err)
	}
}
