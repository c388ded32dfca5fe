package admin

import (
	"reflect"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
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
		v.Set(reflect.ValueOf(time.Now()))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	}
}

func TestEveryFieldOfAStatusReachesItsJSON(t *testing.T) {
	var full raftnode.Status
	fill(reflect.ValueOf(&full).Elem())
	for field, value := range reflect.ValueOf(statusOf(full)).Fields() {
		if value.IsZero() {
			t.Errorf("statusOf leaves out %s", field.Name)
		}
		if field.Tag.Get("json") == "" {
			t.Errorf("client.Status.%s has no name in JSON", field.Name)
		}
	}
}
