package statefulset

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// requestTimeout limits each request to the API.
const requestTimeout = 5 * time.Second

// recordKey is the key of the cluster's ID in its ConfigMap.
const recordKey = "cluster-id"

// api makes every request that this package needs, for one StatefulSet. The Role in
// examples/kubernetes/quorate.yaml allows exactly these.
type api struct {
	client          *http.Client
	server          *url.URL
	namespace, name string
}

func (a *api) recordName() string { return a.name + "-cluster-id" }

func (a *api) url(group, query string, path ...string) string {
	u := a.server.JoinPath(group, "namespaces", a.namespace).JoinPath(path...)
	u.RawQuery = query
	return u.String()
}

// readSet returns the StatefulSet. One that does not exist is returned as deleted.
func (a *api) readSet(ctx context.Context) (statefulSet, error) {
	o, err := request[statefulSetObject](ctx, a, http.MethodGet, a.url("apis/apps/v1", "", "statefulsets", a.name), nil)
	if isNotFound(err) {
		return statefulSet{name: a.name, deleted: true}, nil
	} else if err != nil {
		return statefulSet{}, fmt.Errorf("read StatefulSet %s: %w", a.name, err)
	}
	var labels []string
	for label, value := range o.Spec.Selector.MatchLabels {
		labels = append(labels, label+"="+value)
	}
	slices.Sort(labels)
	return statefulSet{
		name: a.name, uid: o.Metadata.UID, selector: strings.Join(labels, ","), deleted: o.Metadata.DeletionTimestamp != "",
		first: o.Spec.Ordinals.Start, replicas: o.Spec.Replicas, grace: seconds(o.Spec.Template.Spec.TerminationGracePeriodSeconds),
		ordered: o.Spec.PodManagementPolicy != "Parallel", deletesVolumes: o.Spec.PersistentVolumeClaimRetentionPolicy.WhenScaled == "Delete",
	}, nil
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// readPods returns the set's pods, from the API server's cache.
func (a *api) readPods(ctx context.Context, set statefulSet) ([]podObject, error) {
	query := url.Values{"labelSelector": {set.selector}, "resourceVersion": {"0"}}
	list, err := request[podList](ctx, a, http.MethodGet, a.url("api/v1", query.Encode(), "pods"), nil)
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(p podObject) bool { return !set.isPodName(p.Metadata.Name) }), nil
}

// readRecord returns the recorded ID of the cluster, or zero if there is no record.
func (a *api) readRecord(ctx context.Context) (id uuid.UUID, err error) {
	o, err := request[configMapObject](ctx, a, http.MethodGet, a.url("api/v1", "", "configmaps", a.recordName()), nil)
	if isNotFound(err) {
		return uuid.Nil, nil
	}
	if err == nil {
		if id, err = uuid.Parse(strings.TrimSpace(o.Data[recordKey])); err != nil || id == uuid.Nil {
			err = fmt.Errorf("its key %s holds %.64q, which is not a cluster's ID", recordKey, o.Data[recordKey])
		}
	}
	if err != nil {
		return uuid.Nil, fmt.Errorf("read ConfigMap %s: %w", a.recordName(), err)
	}
	return id, nil
}

// writeRecord records the cluster's ID. It fails if another is recorded, because the ConfigMap is
// immutable. It uses server-side apply, since a Role can limit that to one name, and cannot a POST.
func (a *api) writeRecord(ctx context.Context, id uuid.UUID) error {
	body, _ := json.Marshal(configMapObject{
		APIVersion: "v1", Kind: "ConfigMap", Metadata: metadata{Name: a.recordName()}, Immutable: true, Data: map[string]string{recordKey: id.String()},
	})
	if _, err := request[struct{}](ctx, a, http.MethodPatch, a.url("api/v1", "fieldManager=quorate", "configmaps", a.recordName()), body); err != nil {
		return fmt.Errorf("write ConfigMap %s: %w", a.recordName(), err)
	}
	return nil
}

// post adds an event to an object, in the name of a pod.
func (a *api) post(ctx context.Context, pod string, about reference, n notice) error {
	about.Namespace = a.namespace
	now := time.Now().UTC().Truncate(time.Second)
	e := eventObject{
		Metadata: metadata{GenerateName: about.Name + "."}, InvolvedObject: about,
		Type: n.eventType(), Reason: string(n.reason), Message: n.text, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
	e.Source.Component = pod
	body, _ := json.Marshal(e)
	if _, err := request[struct{}](ctx, a, http.MethodPost, a.url("api/v1", "", "events"), body); err != nil {
		return fmt.Errorf("post an event: %w", err)
	}
	return nil
}

// refusalError is an answer other than success.
type refusalError struct {
	code    int
	message string
}

func (e refusalError) Error() string {
	return fmt.Sprintf("the API answered %d: %.512q", e.code, cmp.Or(e.message, http.StatusText(e.code)))
}

// isNotFound requires the API server's own message, since a proxy in front of it may answer 404 too.
func isNotFound(err error) bool {
	refusal, _ := errors.AsType[refusalError](err)
	return refusal.code == http.StatusNotFound && refusal.message != ""
}

var errSlow = fmt.Errorf("the API has not answered in %v", requestTimeout)

// request makes one request, and decodes the answer.
func request[Answer any](ctx context.Context, a *api, method, address string, body []byte) (answer Answer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errSlow)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	r.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		r.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	response, err := a.client.Do(r)
	if err != nil {
		return answer, cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		var status statusObject
		_ = json.NewDecoder(response.Body).Decode(&status) // The code says enough.
		return answer, refusalError{response.StatusCode, status.Message}
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
