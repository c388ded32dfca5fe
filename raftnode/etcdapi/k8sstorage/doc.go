// Package k8sstorage has tests only. They run the storage tests that k8s.io/apiserver exports, on its etcd3
// store, against "quorate serve --etcd". It is a module of its own because it takes minutes to compile.
//
// To tell a fault of ours from one of the harness, run the test against an embedded etcd:
//
//	go test -run Suite/RunTestList$ -server etcd
package k8sstorage
