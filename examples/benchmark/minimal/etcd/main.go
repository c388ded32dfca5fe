// This is the least that a program needs to write a key with embedded etcd. The
// benchmark measures its size. It keeps its data under the working directory.
package main

import (
	"context"
	"log"
	"net/url"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
)

func main() {
	config := embed.NewConfig()
	config.Dir = "data"
	config.ListenPeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.AdvertisePeerUrls, config.InitialCluster = config.ListenPeerUrls, "default=http://127.0.0.1:0"
	config.ListenClientUrls, config.AdvertiseClientUrls = nil, nil
	node, err := embed.StartEtcd(config)
	check(err)
	<-node.Server.ReadyNotify()
	_, err = node.Server.Put(context.Background(), &etcdserverpb.PutRequest{Key: []byte("key"), Value: []byte("value")})
	check(err)
	node.Close()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
