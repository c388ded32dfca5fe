package statefulset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

// Start is [raftnode.Start] for a pod of the StatefulSet with the given name. It does not wait for
// the Kubernetes API. It finds that, and the namespace, as kubectl does: through KUBECONFIG,
// ~/.kube/config or the pod's service account.
//
// Config.Name must be the pod's name, and defaults to the host name. Config.Founders must be empty.
// The pods learn each other's IP addresses from the API, so all must advertise the same port. Also
// give the set's headless service as a seed, so that they find each other while the API is away.
//
// On SIGTERM, call the node's Shutdown with a context that has no deadline. The node serves as usual
// until the cluster can do without it, or until five seconds of the pod's grace period are left.
//
// The node stops with [raftnode.ErrForeignDir] if it starts on a directory of another cluster than
// the one that is recorded.
func Start(ctx context.Context, name string, config raftnode.Config) (*raftnode.Node, error) {
	if strings.TrimSpace(config.Name) == "" {
		host, _ := os.Hostname()
		config.Name, _, _ = strings.Cut(host, ".") // A pod may have its full domain name as its host name.
	}
	s, err := prepare(key(name), key(config.Name), config)
	if err != nil {
		if config.Listener != nil {
			_ = config.Listener.Close()
		}
		return nil, rsm.Errorf(raftnode.ErrInvalid, "invalid configuration:\n%w", err)
	}
	supervised := env.Of(config.Env)
	supervised.Supervisor = s
	config.Env = &supervised
	return raftnode.Start(ctx, config)
}

func prepare(name, pod string, config raftnode.Config) (*podSupervisor, error) {
	if len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, fmt.Errorf("StatefulSet: %.64q cannot be a name in Kubernetes; give the set's name alone, with no kind or namespace", name)
	}
	if _, isPod := (statefulSet{name: name}).ordinal(pod); !isPod {
		return nil, fmt.Errorf("StatefulSet: this node is named %.64q, but the pods of a StatefulSet named %.64q are %.64q and so on; "+
			"give the set's name alone, and name the node after its pod", pod, name, name+"-0")
	}
	if len(config.Founders) > 0 {
		return nil, errors.New("Founders: leave them out, since the StatefulSet's pods are the founders") //nolint:staticcheck // It is a field's name.
	}
	api, err := findAPI(name)
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("run in a pod with automountServiceAccountToken: true, or set KUBECONFIG to a file that exists and has a current-context")
	}
	if err != nil {
		return nil, fmt.Errorf("StatefulSet: find the Kubernetes API: %w", err)
	}
	return newPodSupervisor(api, pod), nil
}

func findAPI(name string) (*api, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // They would write to the home directory.
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	a := &api{name: name}
	if a.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	if a.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	a.client, err = rest.HTTPClientFor(config)
	return a, err
}
