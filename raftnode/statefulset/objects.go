package statefulset

import "time"

// These are the parts of Kubernetes' objects that this package reads or writes. Package k8s.io/api
// has them all, and would add far more to a program than this package does.

type metadata struct {
	Name         string `json:"name,omitempty"`
	GenerateName string `json:"generateName,omitempty"`
	UID          string `json:"uid,omitempty"`
	// These are set once the object is being deleted.
	DeletionTimestamp          string `json:"deletionTimestamp,omitempty"`
	DeletionGracePeriodSeconds int    `json:"deletionGracePeriodSeconds,omitempty"`
}

type statefulSetObject struct {
	Metadata metadata
	Spec     struct {
		Replicas            int
		Ordinals            struct{ Start int }
		PodManagementPolicy string
		Selector            struct{ MatchLabels map[string]string }
		Template            struct {
			Spec struct{ TerminationGracePeriodSeconds int }
		}
		PersistentVolumeClaimRetentionPolicy struct{ WhenScaled string }
	}
}

type podObject struct {
	Metadata metadata
	Status   struct{ PodIP string }
}

type podList struct{ Items []podObject }

type configMapObject struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metadata          `json:"metadata"`
	Immutable  bool              `json:"immutable"`
	Data       map[string]string `json:"data"`
}

type reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

type eventObject struct {
	Metadata       metadata  `json:"metadata"`
	InvolvedObject reference `json:"involvedObject"`
	Type           string    `json:"type"`
	Reason         string    `json:"reason"`
	Message        string    `json:"message"`
	Count          int       `json:"count"`
	FirstTimestamp time.Time `json:"firstTimestamp"`
	LastTimestamp  time.Time `json:"lastTimestamp"`
	Source         struct {
		Component string `json:"component"`
	} `json:"source"`
}

// statusObject is the body of a refusal.
type statusObject struct{ Message string }
