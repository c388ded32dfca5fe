package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheREADMEShowsThisProgramAndWhatItPrints(t *testing.T) {
	read := func(path string) string { return strings.ReplaceAll(string(must(os.ReadFile(path))), "\r\n", "\n") }
	readme := read("../../README.md")
	_, program, _ := strings.Cut(read("main.go"), "\npackage main\n")
	if !strings.Contains(readme, "```go\npackage main\n"+program+"```\n") {
		t.Error("README.md does not show main.go as it is")
	}

	t.Chdir(t.TempDir())
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	out := must(os.Create("out"))
	defer out.Close()
	os.Stdout = out
	main()
	if printed := read("out"); !strings.Contains(readme, "```text\n"+printed+"```\n") {
		t.Errorf("README.md does not say that the program prints %q", printed)
	}
}
