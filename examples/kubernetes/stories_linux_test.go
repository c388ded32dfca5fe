package kubernetes_test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestStories(t *testing.T) {
	plane := startControlPlane(t)
	for name, story := range map[string]func(*testing.T, *deployment){
		"scale": scaleStory, "learners": learnersStory, "rollout": rolloutStory, "grace": graceStory,
		"API": apiStory, "lost quorum": lostQuorumStory, "lost volumes": lostVolumesStory,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := plane.deploy(t)
			id := d.recordedID() // The first write has only just been made.
			d.settle()
			story(t, d)
			d.settle()
			d.checkWrites()
			if now := d.status(0).ClusterID; now != id {
				t.Errorf("the cluster is %s, and %s was recorded", now, id)
			}

			d.kubectl("delete", "-f", "quorate.yaml")
			d.replicas = 0
			d.settle() // That takes less than the grace period, although the pods have lost their Role.
		})
	}
}

func scaleStory(t *testing.T, d *deployment) {
	for _, replicas := range []int{5, 1, 2} {
		d.scale(replicas)
		d.settle()
	}
	d.awaitDescription("statefulset/quorate", "the members follow 2 replicas: voters quorate-0, quorate-1")

	t.Log("2 → 1 → 3, where the pods cannot act on the first request before the second")
	d.route.set(refusing)
	d.scale(1)
	eventually(t, "the second pod has been told to stop", func() error { return unless(d.pod(1).terminating, "it has not") })
	d.awaitWrites(60)
	d.scale(3)
	d.route.set(open)
	d.settle()

	t.Log("the same, where they may")
	d.scale(2)
	d.settle()
	d.scale(1)
	d.scale(3)
	d.settle()

	t.Log("3 → 0 → 3, and a pod that comes back on a blank volume")
	d.scale(0)
	d.settle()
	d.scale(3)
	d.settle()
	d.loseVolume(3)
	d.scale(5)
	d.settle()
	d.loseVolume(0)
}

func learnersStory(_ *testing.T, d *deployment) {
	mend := d.breakPod(3)
	d.scale(10)
	d.awaitDescription("statefulset/quorate", `is waiting for`)
	d.awaitDescription("statefulset/quorate", `to join`)
	mend()
	d.settle()
	mustRun(d.t, d.exec(0, "policy", "--voters=3"))
	d.voters = 3
	d.settle()
	d.scale(4)
}

// evict returns the API's answer to an eviction.
func (d *deployment) evict(n int) error {
	_, err := d.call(d.t.Context(), http.MethodPost, d.path+"/pods/"+podName(n)+"/eviction",
		`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+podName(n)+`"}}`)
	return err
}

func rolloutStory(t *testing.T, d *deployment) {
	mend := d.breakPod(0)
	d.kubectl("rollout", "restart", "statefulset/quorate")
	const held = "quorate-2 does not stop yet, and is waiting for quorate-0 to be back and healthy"
	d.awaitDescription("statefulset/quorate", held)
	d.awaitDescription("pod/quorate-2", held)
	if err := d.evict(1); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		t.Errorf("an eviction of the second voter: %v", err)
	}
	d.awaitWrites(60)
	if !d.pod(2).terminating {
		t.Fatal("the pod that was being updated has stopped")
	}
	mend()
	d.settle()

	eventually(t, "a pod of a healthy cluster can be evicted", func() error { return d.evict(1) })
	d.kubectl("delete", "pods", "--all")
}

func graceStory(t *testing.T, d *deployment) {
	mend, old := d.breakPod(0), d.pod(2).ip
	d.kubectl("delete", "pod", "quorate-2", "--grace-period=8") // The kubelet fails the test if it has to kill it.
	log := mustRun(t, exec.Command("cat", filepath.Join(d.root, "log")))
	if !strings.Contains(log, "grace period of 8s is ending") || d.pod(2).ip == old {
		t.Error("the pod did not wait until its grace period was ending")
	}
	mend()
}

func apiStory(t *testing.T, d *deployment) {
	d.route.set(silent)
	d.scale(2)
	d.awaitWarning(0, "the API has not answered")
	d.route.set(refusing)
	d.breakPod(1)() // It restarts with no API.
	d.awaitWarning(1, "the Kubernetes API does not serve this pod")
	d.awaitWrites(20)

	d.kubectl("delete", "rolebinding", "quorate")
	d.route.set(open)
	d.awaitWarning(0, "forbidden")
	d.awaitWrites(20)
	if roster, err := d.app.Members().List(t.Context()); err != nil || len(roster.Goal) != 3 {
		t.Errorf("the roster is %+v: %v", roster, err)
	}

	d.kubectl("apply", "-f", "quorate.yaml")
	d.scale(2)
	d.settle()
	d.awaitWarning(0, "")
}

func lostQuorumStory(t *testing.T, d *deployment) {
	d.scale(0)
	d.settle()
	d.scale(1)
	d.awaitDescription("statefulset/quorate", "wants no pod for the voters quorate-1, quorate-2; scale to 3 replicas")
	d.scale(3)
	d.settle()

	t.Log("two of three volumes")
	d.app.stop()
	d.scale(0)
	d.settle()
	written := d.app.written()
	d.loseVolume(0)
	d.loseVolume(1)
	d.scale(3)
	d.awaitDescription("statefulset/quorate", "a forced recovery is needed")
	d.scale(0)
	d.settle()
	d.repair(2, "recover", "--yes")
	d.scale(3)
	d.resume(written)
}

func lostVolumesStory(t *testing.T, d *deployment) {
	d.app.stop()
	backup, written := filepath.Join(d.root, "backup"), d.app.written()
	mustRun(t, d.exec(0, "backup", backup))
	d.scale(0)
	d.settle()
	for n := range 3 {
		d.loseVolume(n)
	}
	d.scale(3)
	d.awaitDescription("statefulset/quorate", "if every volume is lost, restore a backup")
	d.awaitDescription("pod/quorate-2", "quorate-2 is waiting for a member of cluster "+d.recordedID())

	d.scale(0)
	d.settle()
	d.repair(0, "restore", backup, "--name=quorate-0", "--same-cluster")
	d.scale(3)
	d.resume(written)
}

// resume starts a new application, which expects the writes that an earlier one made.
func (d *deployment) resume(written []string) {
	d.startApplication()
	d.app.mu.Lock()
	defer d.app.mu.Unlock()
	d.app.acknowledged = append(d.app.acknowledged, written...)
}
