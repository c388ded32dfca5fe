// Package statefulset runs a node as a pod of a Kubernetes StatefulSet, so that "kubectl scale" is
// all that it takes to change the cluster's members. Call [Start] in place of [raftnode.Start].
//
// The first pods create the cluster, and record its ID in the ConfigMap NAME-cluster-id before it
// takes a write. While that exists they create no other, even if every volume is lost.
//
// The members follow spec.replicas. Every pod votes, up to nine or the membership policy's Voters.
// The next 32 are learners, and any more stay out. Members that are not named like the set's pods are
// left alone. Zero replicas changes no member.
//
// [raftnode.Node.Shutdown] first waits until the cluster can do without the node. A pod that was
// scaled away waits to be removed. Any other waits while stopping would take the quorum, unless
// there are fewer than three voters. Neither waits past the pod's grace period. Pods that stop
// together take turns, through keys under "quorate/stopping/".
//
// If the Kubernetes API is away, slow or forbids a request, the cluster serves on with the members
// that it has, and the node's status has a warning. What a change or a pod is waiting for is posted
// as an event of the StatefulSet.
//
// The set needs podManagementPolicy: Parallel, and its pods need the Role in
// examples/kubernetes/quorate.yaml. That folder's README is the operator's guide.
package statefulset
