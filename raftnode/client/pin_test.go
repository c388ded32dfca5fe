package client

import (
	"errors"
	"testing"
	"time"
)

func TestAClusterIDOverrulesTheOrderOfSeedsAndWhatWasRemembered(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		dir, wanted := t.TempDir(), cluster("prod", 2, 1)
		w.serve("twin", of(cluster("prod", 1, 1)))
		w.serve("wanted", of(wanted))
		unpinned, conn := w.connect(Config{Dir: dir}, "twin", "wanted")
		w.servedBy(conn, "twin", time.Second)
		if err := unpinned.Close(); err != nil {
			t.Fatal(err)
		}
		_, conn = w.connect(Config{Dir: dir, ClusterID: clusterID(wanted).String()}, "twin", "wanted")
		w.servedBy(conn, "wanted", time.Second)
	})

	_, err := Connect(t.Context(), Config{Seeds: []string{"localhost"}, ClusterID: "prod", FollowNewCluster: true})
	if requireWords(t, err, "the cluster's ID", "not both"); !errors.Is(err, ErrInvalid) {
		t.Errorf("%v does not match ErrInvalid", err)
	}
}
