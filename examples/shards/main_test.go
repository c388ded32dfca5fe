package main

import (
	"strings"
	"testing"
)

func TestTheShardsFollowTheWorkers(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(out.String(), "\n")
	if strings.Count(lines[0], ":ann") != 3 || strings.Count(lines[2], ":dan") != 2 || strings.Contains(lines[2], "ann") {
		t.Errorf("the output is\n%s", &out)
	}
}
