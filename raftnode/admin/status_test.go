package admin

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// fill sets every part of v that can be set to something other than zero.
func fill(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	case v.Kind() == reflect.Array:
		fill(v.Index(0))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1, 0).UTC()))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	}
}

func TestStatusSurvivesItsJSON(t *testing.T) {
	var full raftnode.Status
	fill(reflect.ValueOf(&full).Elem())
	for _, status := range []raftnode.Status{full, {SetAside: []raftnode.SetAside{}, Remedies: []string{}, Latencies: []raftnode.Latency{}}} {
		encoded, err := json.Marshal(statusOf(status))
		var decoded client.NodeStatus
		if err == nil {
			err = json.Unmarshal(encoded, &decoded)
		}
		if err != nil || !reflect.DeepEqual(raftnode.Status(decoded), status) {
			t.Errorf("%+v became %s, and then %+v, %v", status, encoded, decoded, err)
		}
	}
	for field := range reflect.TypeFor[client.NodeStatus]().Fields() {
		if field.Tag.Get("json") == "" {
			t.Errorf("client.NodeStatus.%s has no name in JSON", field.Name)
		}
	}
}
