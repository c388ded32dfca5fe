//go:build never

// Package genproto is never built. It keeps a recent google.golang.org/genproto in go.mod.
//
// One of pebble's dependencies requires a version from before that module was split. That version and the module
// genproto/googleapis/api both hold packages that etcd's API imports. Without a later one, "go mod tidy" fails
// with "ambiguous import" in a program that starts to use etcdapi.
package genproto

import _ "google.golang.org/genproto/protobuf/field_mask"
