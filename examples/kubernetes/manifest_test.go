// Package kubernetes_test checks that quorate.yaml does what its README says. Most of the tests
// need a real control plane, and run only with -kubernetes.
package kubernetes_test

import (
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quorate/quorate/transport/auth"
)

// object has the fields that the tests read, of every kind of object.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		ClusterIP                string `yaml:"clusterIP"`
		PublishNotReadyAddresses bool   `yaml:"publishNotReadyAddresses"`

		ServiceName         string `yaml:"serviceName"`
		PodManagementPolicy string `yaml:"podManagementPolicy"`
		Template            struct{ Spec podSpec }

		MaxUnavailable int `yaml:"maxUnavailable"`

		SecretName string `yaml:"secretName"`
		Usages     []string
		Subject    struct {
			Units []string `yaml:"organizationalUnits"`
		}
	}
}

type podSpec struct {
	Volumes []struct {
		Secret struct {
			Name string `yaml:"secretName"`
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read returns the last object of a kind in a file.
func read(t *testing.T, path, kind string) (found object) {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	for decoder := yaml.NewDecoder(file); ; {
		var o object
		if err = decoder.Decode(&o); errors.Is(err, io.EOF) && found.Kind != "" {
			return found
		}
		if check(t, err); o.Kind == kind {
			found = o
		}
	}
}

func TestManifestHasWhatFoundingAndAQuorumDependOn(t *testing.T) {
	service, set := read(t, "quorate.yaml", "Service"), read(t, "quorate.yaml", "StatefulSet")
	peer := read(t, "certificates.yaml", "Certificate").Spec
	for claim, holds := range map[string]bool{
		"the set uses the service":      set.Spec.ServiceName == service.Metadata.Name,
		"the service names every pod":   service.Spec.ClusterIP == "None" && service.Spec.PublishNotReadyAddresses,
		"the pods start together":       set.Spec.PodManagementPolicy == "Parallel",
		"one pod is evicted at a time":  read(t, "quorate.yaml", "PodDisruptionBudget").Spec.MaxUnavailable == 1,
		"the pods mount the peer's":     set.Spec.Template.Spec.Volumes[0].Secret.Name == peer.SecretName,
		"the certificate is a peer's":   slices.Equal(peer.Subject.Units, []string{auth.Peer.Unit()}),
		"it is good for either purpose": slices.Contains(peer.Usages, "server auth") && slices.Contains(peer.Usages, "client auth"),
	} {
		if !holds {
			t.Errorf("it is not so that %s", claim)
		}
	}
}
