package main

import (
	"io"
	"regexp"
	"strings"
	"testing"
)

func TestTheDeadWorkersJobIsDoneByTheOther(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), io.MultiWriter(&out, t.Output())); err != nil {
		t.Fatal(err)
	}
	story := regexp.MustCompile(`(?s)doomed takes \w+, and dies.*resize was done by steady, at attempt [2-9].*encode was done.*upload was done`)
	if !story.MatchString(out.String()) {
		t.Errorf("the output does not match %s", story)
	}
}
